// Turns the page into a comparison. Its panels are A, B and their difference; it opens where they differ most.

const { largest, areEqual, changes, remarks } = data.comparison;

function chooseLargest() {
  outlineRegion(largest.region);
  state.time = largest.time - data.start;
}

function goToLargest() {
  chooseLargest();
  refresh();
  seek(state.time);
}

document.body.classList.add("compare");
if (largest) {
  const { name, plainName } = largest.region, where = `${name}${plainName ? ` (${plainName})` : ""} at ${inSeconds(largest.time)}`;
  $("finding").append("They differ most in ", element("button", { onclick: goToLargest }, where));
  chooseLargest();
} else {
  $("finding").append(areEqual ? "The two predictions do not differ." : "No difference is ranked outside the biased edges.");
}
for (const [modality, spans] of Object.entries(changes)) {
  const mark = ([start, end]) => {
    const title = `The ${modality} features differ from ${inSeconds(start)} to ${inSeconds(end)}`;
    return { start, end, title, colour: "#ba9cff", onclick: () => seek(start - data.start) };
  };
  addTrack(modality, spans.map(mark));
}
const bars = Object.values(changes).some((spans) => spans.length) ? " Violet bars mark the seconds in which the features differ." : "";
$("hint").prepend(`Solid curves are A, and dashed ones B.${bars} `);
$("more").append(element("h2", {}, "How to read this"), bullets(remarks));
