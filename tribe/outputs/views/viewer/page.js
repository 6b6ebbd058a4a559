// Holds the page's state and handles input. Names and words are inserted only as text, never as HTML.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const VERTICES = 2 * HEMISPHERE;

function unpack(text, Type) {
  const raw = atob(text), bytes = new Uint8Array(raw.length);
  for (let i = 0; i < raw.length; i++) bytes[i] = raw.charCodeAt(i);
  return new Type(bytes.buffer);
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const frames = unpack(data.frames, Int8Array), frameCount = frames.length / VERTICES;
const labels = unpack(data.atlas.labels, Int16Array), allSeries = unpack(data.regions.series, Int16Array);
const scale = unpack(data.scale, Uint8Array), { pictures, sound } = data.stimulus;
const brain = new Brain(
  $("brain"),
  Float32Array.from(unpack(data.mesh.points, Int16Array), (hundredths) => hundredths / 100),
  Uint16Array.from(data.mesh.triangles.flatMap((packed, side) => [...unpack(packed, Uint16Array)].map((v) => v + side * HEMISPHERE))),
  Float32Array.from(unpack(data.mesh.greys, Uint8Array), (grey) => grey / 255),
  scale,
);
const chart = new Chart($("chart"), data);
const audio = sound && new Audio(`data:audio/mpeg;base64,${sound}`);
const state = { time: 0, playing: null, curves: [], outlined: null, picture: -1 };
const afterDraw = []; // functions with which further scripts keep their own parts up to date

function showCaptions() {
  for (const id of ["title", "subtitle", "unit"]) $(id).textContent = data[id];
  $("facts").replaceChildren(...Object.entries(data.facts).flatMap(([name, fact]) => [element("dt", {}, name), element("dd", {}, fact)]));
  $("headings").replaceChildren(...[data.regions.title, ...data.regions.headings].map((text) => element("span", {}, text)));
  $("headings").hidden = !data.regions.listed.length;
  $("notes").textContent = data.regions.notes.join(". ");
  $("low").textContent = `\u2212${data.limit}`;
  $("high").textContent = data.limit;
}

// Regions

function curveFor(name, members) {
  const series = new Float32Array(frameCount), sizes = data.atlas.sizes;
  const total = members.reduce((sum, member) => sum + sizes[member], 0);
  for (const member of members) {
    const weight = (data.regions.seriesStep * sizes[member]) / total;
    series.forEach((_, frame) => (series[frame] += weight * allSeries[member * frameCount + frame]));
  }
  const colour = data.curveColours.find((free) => state.curves.every((curve) => curve.colour !== free));
  return { name, members, series, colour };
}

// A first click adds a region and outlines it; a second click removes it.
function choose(name, members) {
  if (state.outlined === name) {
    state.curves = state.curves.filter((curve) => curve.name !== name);
    state.outlined = null;
  } else {
    if (!state.curves.some((curve) => curve.name === name)) {
      state.curves = state.curves.slice(1 - data.curveColours.length);
      state.curves.push(curveFor(name, members));
    }
    state.outlined = name;
  }
  showRegions();
  draw();
}

function showRegions() {
  const dot = (name) => {
    const mark = element("i", { className: "dot" });
    mark.style.background = state.curves.find((curve) => curve.name === name)?.colour ?? "";
    return mark;
  };
  const button = ({ name, plainName, members }, className, ...more) => {
    const label = element("span", { title: `${name} ${plainName ?? ""}`.trim() }, name);
    if (plainName) label.dataset.plainName = plainName;
    const node = element("button", { className, onclick: () => choose(name, members) }, dot(name), label, ...more);
    node.setAttribute("aria-pressed", name === state.outlined);
    return node;
  };
  const focused = [...$("regions").children].indexOf(document.activeElement);
  $("regions").replaceChildren(
    ...data.regions.listed.map((region) =>
      button(region, "row", ...region.cells.map((cell) => element("span", {}, cell.replace(/^-/, "\u2212")))),
    ),
  );
  $("regions").children[focused]?.focus();
  $("legend").replaceChildren(...state.curves.map((curve) => button(curve, "")));
  const members = state.curves.find((curve) => curve.name === state.outlined)?.members ?? [];
  brain.set("chosen", Float32Array.from(labels, (label) => members.includes(label)));
}

// Time

function draw() {
  const position = state.time / data.step, fraction = position % 1, values = new Float32Array(VERTICES);
  const frame = Math.min(Math.floor(position), frameCount - 1);
  const before = frame * VERTICES, after = Math.min(frame + 1, frameCount - 1) * VERTICES;
  for (let v = 0; v < VERTICES; v++) values[v] = frames[before + v] + fraction * (frames[after + v] - frames[before + v]);
  brain.set("value", values);
  brain.draw();
  ["left", "right"].forEach((id, side) => {
    const at = brain.labelAt(side);
    $(id).hidden = !at;
    if (at) Object.assign($(id).style, { left: `${at[0]}px`, top: `${at[1]}px` });
  });
  if (frameCount > 1) chart.draw(state.curves, state.time);
  $("slider").value = state.time;
  $("clock").textContent = `${(data.start + state.time).toFixed(1)} s`;
  showStimulus();
  for (const update of afterDraw) update();
}

function showStimulus() {
  const index = Math.min(Math.floor((state.time / data.seconds) * pictures.length + 1e-6), pictures.length - 1);
  if (index !== state.picture) $("picture").src = `data:image/jpeg;base64,${pictures[(state.picture = index)]}`;
  const line = data.lines.findLast((words) => words[0][1] <= state.time);
  const isOver = !line || state.time > line.at(-1)[1] + line.at(-1)[2] + data.linger;
  const spoken = ([text, start]) => element("span", { className: start <= state.time ? "said" : "" }, `${text} `);
  $("words").replaceChildren(...(isOver ? [] : line.map(spoken)));
}

function seek(time) {
  state.time = Math.max(0, Math.min(time, data.seconds));
  if (state.playing) state.playing.origin = performance.now() / 1000 - state.time;
  if (audio) audio.currentTime = state.time;
  draw();
}

function play() {
  const playing = (state.playing = {});
  seek(state.time < data.seconds ? state.time : 0);
  audio?.play().catch(() => {}); // if the browser refuses to play sound, go on without it
  $("play").setAttribute("aria-label", "Pause");
  const advance = () => {
    if (state.playing !== playing) return;
    state.time = Math.min(performance.now() / 1000 - playing.origin, data.seconds);
    draw();
    if (state.time < data.seconds) requestAnimationFrame(advance);
    else pause();
  };
  requestAnimationFrame(advance);
}

function pause() {
  state.playing = null;
  audio?.pause();
  $("play").setAttribute("aria-label", "Play");
}

// The brain's view

function showView(name) {
  if (name) brain.view = { ...VIEWS[name] };
  for (const button of $("views").children) button.setAttribute("aria-pressed", button.textContent === name);
  draw();
}

function regionAt(event) {
  return labels[brain.vertexAt(event.offsetX, event.offsetY)] ?? -1;
}

let drag = null;
$("brain").onpointerdown = (event) => {
  const isMirrored = !brain.view.joined && event.offsetX > $("brain").clientWidth / 2;
  drag = { x: event.offsetX, y: event.offsetY, from: { ...brain.view }, sign: isMirrored ? 1 : -1, moved: false };
  $("brain").setPointerCapture(event.pointerId);
};
$("brain").onpointermove = (event) => {
  const region = drag ? -1 : regionAt(event);
  $("tip").hidden = region < 0;
  if (region >= 0) {
    const series = curveFor("", [region]).series;
    $("tip").textContent = `${data.atlas.names[region]}  ${signed(interpolate(series, state.time / data.step))}`;
    $("tip").dataset.plainName = data.atlas.plainNames[region];
    Object.assign($("tip").style, { left: `${event.offsetX + 14}px`, top: `${event.offsetY + 14}px` });
  }
  if (!drag) return;
  const across = event.offsetX - drag.x, down = event.offsetY - drag.y;
  if (!(drag.moved ||= Math.hypot(across, down) > 4)) return;
  brain.view.yaw = drag.from.yaw + (drag.sign * across) / 120;
  brain.view.pitch = Math.max(-QUARTER, Math.min(QUARTER, drag.from.pitch + down / 120));
  showView(null);
};
$("brain").onpointerup = (event) => {
  const region = drag && !drag.moved ? regionAt(event) : -1;
  drag = null;
  if (region >= 0) choose(data.atlas.names[region], [region]);
};
$("brain").onpointerleave = $("brain").onpointercancel = () => {
  drag = null;
  $("tip").hidden = true;
};

// Start

$("chart").onpointerdown = $("chart").onpointermove = (event) => event.buttons && seek(chart.timeAt(event.offsetX));
$("slider").oninput = () => seek(Number($("slider").value));
$("play").onclick = () => (state.playing ? pause() : play());
$("mute").onclick = () => $("mute").setAttribute("aria-pressed", (audio.muted = !audio.muted));
onkeydown = (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (frameCount < 2 || event.altKey || event.ctrlKey || event.metaKey) return;
  if (direction) seek((Math.round(state.time / data.step) + direction) * data.step);
  else if (event.key === " " && event.target.tagName !== "BUTTON") $("play").click();
  else return;
  event.preventDefault();
};

$("alert").textContent = data.alert;
for (const name in VIEWS) $("views").append(element("button", { onclick: () => showView(name) }, name));
showCaptions();
$("bar").style.background = "#8f8f8f";
$("bar").getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(scale), 255), 0, 0);
$("slider").max = data.seconds;
$("picture").hidden = !pictures.length;
$("words").hidden = !data.lines.length;
$("mute").hidden = !audio;
$("no-webgl").hidden = Boolean(brain.gl);
document.body.classList.toggle("untimed", frameCount < 2);
for (const { name, members } of frameCount > 1 ? data.regions.listed.slice(0, data.regions.nCurves) : []) state.curves.push(curveFor(name, members));
showRegions();
showView("Lateral");
new ResizeObserver(draw).observe($("stage"));
