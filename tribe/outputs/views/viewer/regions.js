// Choosing regions, and the list and the legend that show them. A region's members are indices of the atlas's areas.

const outline = new Float32Array(VERTICES); // 1 at the outlined region's vertices

function atlasRegion(index) {
  return { name: data.atlas.names[index], plainName: data.atlas.plainNames[index], members: [index] };
}

const chosenRegion = (name) => state.chosen.find((region) => region.name === name);

// Give a region a curve. If no colour is left, the oldest curve goes.
function addRegion(region) {
  if (chosenRegion(region.name)) return;
  state.chosen = state.chosen.slice(1 - data.curveColours.length);
  const colour = data.curveColours.find((free) => state.chosen.every((other) => other.colour !== free));
  state.chosen.push({ ...region, colour });
}

function outlineRegion(region, { turns = true } = {}) {
  if (region) addRegion(region);
  state.outlined = region && chosenRegion(region.name);
  const members = new Set(region?.members), vertices = [...labels.keys()].filter((vertex) => members.has(labels[vertex]));
  outline.fill(0);
  for (const vertex of vertices) outline[vertex] = 1;
  if (turns && vertices.length) setView(viewOf(vertices, mesh.normals)); // a subcortical region has no vertices
}

// A first click adds a region and outlines it; a second click removes it.
function toggleRegion(region, options) {
  const isOutlined = state.outlined?.name === region.name;
  if (isOutlined) state.chosen = state.chosen.filter((other) => other !== state.outlined);
  outlineRegion(isOutlined ? null : region, options);
  refresh();
}

function dot(colour) {
  const mark = element("i", { className: "dot" });
  mark.style.background = colour ?? "";
  return mark;
}

function regionButton(region, className, ...children) {
  const button = element("button", { className, onclick: () => toggleRegion(region) }, dot(chosenRegion(region.name)?.colour), ...children);
  button.setAttribute("aria-pressed", region.name === state.outlined?.name);
  return button;
}

// Replace a container's buttons. The focus stays on the same place or, if none is left, goes to the play button.
function replaceButtons(container, buttons) {
  const focused = [...container.children].indexOf(document.activeElement);
  container.replaceChildren(...buttons);
  if (focused >= 0) (buttons[Math.min(focused, buttons.length - 1)] ?? $("play")).focus();
}

function showList() {
  const { title, headings, listed, notes } = data.listing;
  $("headings").replaceChildren(...[title, ...headings].map((text) => element("span", {}, text)));
  $("headings").hidden = !listed.length;
  $("notes").textContent = notes.join(" ");
  const row = (region) => {
    const name = element("span", {}, region.name, element("small", {}, region.plainName));
    return regionButton(region, "row", name, region.cells.map((cell) => element("span", {}, cell.replace(/^-/, "\u2212"))));
  };
  replaceButtons($("regions"), listed.map(row));
}

function showLegend() {
  const entry = (region) => regionButton(region, "", element("span", {}, region.name), element("span", { className: "value" }));
  replaceButtons($("legend"), state.chosen.map(entry));
}

// Return a region's present value in each of these panels, as text.
function readingsOf(region, shown) {
  return shown.map((panel) => `${panel.label} ${panel.reading(region.members)}`.trim()).join(", ");
}

function showArea(region, text) {
  const name = [region.name, region.plainName].filter(Boolean).join(", ");
  $("area").replaceChildren(element("strong", {}, name), " ", element("span", {}, text));
}
