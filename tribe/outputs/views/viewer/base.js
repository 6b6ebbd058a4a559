// The page's data, its state, and helpers. Names and words are inserted only as text, never as HTML.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const isTimed = data.frameCount > 1;

const state = {
  time: 0, // in seconds from the first time point
  playing: null,
  view: null, // how the brains are turned
  chosen: [], // the regions that have a curve; each has a name, a plain name, members and a colour
  outlined: null, // the one of them that is outlined on the brain
};
const afterDraw = []; // functions with which further scripts keep their own parts up to date

function unpack(text, Type) {
  const raw = atob(text), bytes = new Uint8Array(raw.length);
  for (let i = 0; i < raw.length; i++) bytes[i] = raw.charCodeAt(i);
  return new Type(bytes.buffer);
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) node.append(child);
  return node;
}

const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);
const bullets = (sentences) => element("ul", {}, sentences.map((sentence) => element("li", {}, sentence)));
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const inSeconds = (time) => `${Number(time.toFixed(2))} s`;

// Write a number with its sign. A smaller `largest` gives more decimals, so that small values do not read as zero.
function signed(value, largest = 1) {
  const digits = Math.abs(value).toFixed(largest ? clamp(1 - Math.floor(Math.log10(largest)), 2, 9) : 2);
  return (value < 0 && Number(digits) ? "\u2212" : "+") + digits;
}

// Interpolate a curve at a fractional index. Past its end, return the last value.
function interpolate(series, position) {
  const before = Math.min(Math.floor(position), series.length - 1), after = Math.min(before + 1, series.length - 1);
  return series[before] + (position % 1) * (series[after] - series[before]);
}

function fitToScreen(canvas) {
  const width = Math.round(canvas.clientWidth * devicePixelRatio), height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
}

// Add a menu below the title, and return its <select>.
function addMenu(id, label, names, onchange) {
  const select = element("select", { id, onchange }, names.map((name) => new Option(name, name)));
  $("menus").append(element("label", {}, label, select));
  return select;
}
