// Turns the page into an experiment's report: choose a contrast and its map, and see the conditions' curves in an area.

const { contrasts, conditions, times } = data.experiment;
const conditionCurves = unpack(data.experiment.curves, Float32Array); // (conditions, regions, times)
const timeAxis = { start: times[0], step: times[1] - times[0], seconds: times.at(-1) - times[0] };
const conditionChart = new Chart($("chart"), { ...timeAxis, reliableSpan: [times[0], times.at(-1)] });

const chosenContrast = () => contrasts[$("contrast").selectedIndex];
const showMap = () => showValues(chosenContrast().maps[$("map").value]);

// Until the reader chooses an area, show the one with the highest t.
const shownRegion = () => state.outlined ?? chosenContrast().strongest;

function conditionCurve(name, index) {
  const { members } = shownRegion(), { sizes } = data.atlas, total = members.reduce((sum, member) => sum + sizes[member], 0);
  const valueAt = (member, time) => conditionCurves[(conditions.indexOf(name) * sizes.length + member) * times.length + time];
  const series = times.map((_, time) => members.reduce((sum, member) => sum + (valueAt(member, time) * sizes[member]) / total, 0));
  return { name, series, colour: data.curveColours[index] ?? `hsl(${index * 137} 70% 65%)` };
}

course.showLegend = () => {
  const curves = chosenContrast().conditions.map(conditionCurve), largest = Math.max(...curves.flatMap(({ series }) => series.map(Math.abs)));
  const entry = ({ name, series, colour }) => {
    const atOnset = signed(interpolate(series, -times[0] / timeAxis.step), largest);
    return element("span", {}, dot(colour), element("span", {}, name), element("span", { className: "value" }, atOnset));
  };
  $("legend").replaceChildren(...curves.map(entry));
};

course.draw = () => {
  const region = shownRegion(), { tests, conditions: names } = chosenContrast();
  const test = tests.find((row) => row.region === region.name);
  showArea(region, test?.text ?? `mean ${data.unit} of its vertices: ${readingsOf(region, panels)}`);
  conditionChart.draw(names.map(conditionCurve), -times[0]);
};

document.body.classList.replace("untimed", "experiment");
addMenu("contrast", "Contrast", contrasts.map(({ name }) => name), showMap);
addMenu("map", "Map", Object.keys(contrasts[0].maps), showMap);
$("hint").prepend("The curves are each condition's mean response in that area, by seconds from the trial's onset, with the value at onset. ");
$("chart").setAttribute("aria-label", "Each condition's mean response in the chosen area.");
$("chart").onpointerdown = $("chart").onpointermove = null;
showMap();
