// Puts the parts together. The script of a further kind of page runs next, and then `start` is called.

const chart = new Chart($("chart"), data);
const DASHES = [[], [5, 4]]; // of the first and the second panel's curves

// What lies below the brain. A further script may replace these.
const course = {
  showLegend,
  draw() {
    const charted = panels.slice(0, DASHES.length), { outlined, chosen } = state;
    if (outlined) showArea(outlined, `${isTimed ? "" : `mean ${data.unit} of its vertices: `}${readingsOf(outlined, panels)}`);
    else $("area").replaceChildren();
    if (!isTimed) return;
    const curvesOf = ({ members, colour }) => charted.map((panel, index) => ({ series: panel.curveOf(members), colour, dashes: DASHES[index] }));
    chart.draw(chosen.flatMap(curvesOf), state.time);
    $("legend").querySelectorAll(".value").forEach((node, index) => (node.textContent = readingsOf(chosen[index], charted)));
  },
};

// Draw what changes with the time and the view.
function draw() {
  $("slider").value = state.time;
  $("clock").textContent = `${(data.start + state.time).toFixed(1)} s`;
  $("slider").setAttribute("aria-valuetext", $("clock").textContent);
  $("tracks").style.setProperty("--now", `${(100 * state.time) / data.seconds}%`);
  for (const stimulus of stimuli) stimulus.draw();
  course.draw();
  for (const panel of panels) panel.draw(outline);
  for (const update of afterDraw) update();
}

// Draw everything, after the regions or the values have changed.
function refresh() {
  for (const id of ["title", "subtitle", "alert", "unit"]) $(id).textContent = data[id];
  $("facts").replaceChildren(...Object.entries(data.facts).flatMap(([name, fact]) => [element("dt", {}, name), element("dd", {}, fact)]));
  $("low").textContent = `\u2212${data.limit}`;
  $("high").textContent = data.limit;
  showList();
  course.showLegend();
  draw();
}

// Show another map. `shown` is what `shown_values` returns in page.py.
function showValues(shown) {
  Object.assign(data, shown);
  panels.forEach((panel, index) => panel.load(shown.panels[index]));
  refresh();
}

function start() {
  if (isTimed && !state.chosen.length) data.listing.listed.slice(0, data.listing.nCurves).forEach(addRegion);
  refresh();
  new ResizeObserver(draw).observe($("panels"));
}

document.body.classList.toggle("untimed", !isTimed);
$("chart").onpointerdown = $("chart").onpointermove = (event) => event.buttons && seek(chart.timeAt(event.offsetX));
$("hint").textContent =
  "Drag the brain, or press Shift and an arrow, to turn it. Click an area, or press / to find one." +
  (isTimed ? " Space plays, \u2190 and \u2192 step, and Enter presses a button." : "");
