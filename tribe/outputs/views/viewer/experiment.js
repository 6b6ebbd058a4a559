// Turns the page into an experiment's report: choose a contrast and its map, and see the conditions' curves in an area.

const { contrasts, conditions, times, remarks } = data.experiment;
const conditionCurves = unpack(data.experiment.curves, Float32Array); // (conditions, regions, times)
const timeAxis = { start: times[0], step: times[1] - times[0], seconds: times.at(-1) - times[0] };
const conditionChart = new Chart($("chart"), { ...timeAxis, reliableSpan: [times[0], times.at(-1)], labelWidth: 200 });

function menu(id, label, names) {
  const select = element("select", { id, onchange: showMap }, ...names.map((name) => element("option", {}, name)));
  return element("label", {}, label, select);
}

const chosenContrast = () => contrasts[$("contrast").selectedIndex];

function showMap() {
  Object.assign(data, chosenContrast().maps[$("map").value]);
  frames.set(unpack(data.frames, Int8Array));
  allSeries.set(unpack(data.regions.series, Int16Array));
  showCaptions();
  $("notes").textContent = [...data.regions.notes, ...remarks].join(". ");
  showRegions();
  draw();
}

function conditionCurve(name, index, members) {
  const { sizes } = data.atlas, total = members.reduce((sum, member) => sum + sizes[member], 0);
  const valueAt = (member, time) => conditionCurves[(conditions.indexOf(name) * sizes.length + member) * times.length + time];
  const series = times.map((_, time) => members.reduce((sum, member) => sum + (valueAt(member, time) * sizes[member]) / total, 0));
  return { name, series, colour: data.curveColours[index] ?? `hsl(${index * 137} 70% 65%)` };
}

// Until the reader chooses an area, show the one with the highest t.
function showArea() {
  const contrast = chosenContrast(), { name, members } = state.curves.find((curve) => curve.name === state.outlined) ?? contrast.strongest;
  const row = contrast.tests.find((test) => test.region === name);
  const plainName = row?.plainName ?? data.atlas.plainNames[members[0]];
  $("area").replaceChildren(element("strong", {}, plainName ? `${name}, ${plainName}` : name), element("span", {}, row?.text ?? ""));
  conditionChart.draw(contrast.conditions.map((condition, index) => conditionCurve(condition, index, members)), -times[0]);
}

document.body.classList.replace("untimed", "experiment");
document.querySelector("header").append(
  element("div", { id: "choices" }, menu("contrast", "Contrast", contrasts.map(({ name }) => name)), menu("map", "Map", Object.keys(contrasts[0].maps))),
);
$("time").prepend(element("p", { id: "area" }));
$("time").append(element("p", { className: "hint" }, "Each condition's mean response in that area, by seconds from the trial's onset. The numbers are the values at onset."));
$("chart").setAttribute("aria-label", "Each condition's mean response in the chosen area.");
$("chart").onpointerdown = $("chart").onpointermove = null;
afterDraw.push(showArea);
showMap();
