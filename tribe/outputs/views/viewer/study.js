// Turns the page into a study's report: choose a map, read an area's scores, and see what the ceiling means.

const { study } = data;
const showMap = () => showValues(study.maps[$("map").selectedIndex].shown);
const drawMean = course.draw;

course.draw = () => {
  const scores = study.regions.find(({ region }) => region === state.outlined?.name);
  if (scores) showArea(state.outlined, scores.text);
  else drawMean();
};

function subjectRow(tag, cells) {
  const styleOf = (index) => `padding: 2px 18px 2px 0; overflow-wrap: anywhere; text-align: ${index ? "right" : "left"}`;
  return element("tr", {}, ...cells.map((cell, index) => element(tag, { style: styleOf(index) }, cell)));
}

const paragraph = (text) => element("p", { style: "max-width: 46em; margin: 0 0 0.8em" }, text);
const subjectRows = [subjectRow("th", ["Subject", "Runs", "Volumes", "r"]), ...study.subjects.map((cells) => subjectRow("td", cells))];
document.querySelector("footer").prepend(
  element("h2", {}, "What the noise ceiling means"),
  element("div", { id: "ceiling" }, ...study.ceiling.map(paragraph)),
  element("h2", {}, "Each subject"),
  element("table", { id: "subjects", style: "margin-bottom: 1.5em" }, ...subjectRows),
);
$("finding").textContent = `${study.findings} The ceiling is explained below.`;
addMenu("map", "Map", study.maps.map(({ label }) => label), showMap);
showMap();
