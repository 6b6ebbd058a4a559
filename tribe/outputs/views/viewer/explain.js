// Turns the page into an explanation: the transcript and the timeline are shaded by effect.

const { effects, target, finding, limits } = data.explanation;
const N_LARGEST = 10;
const largestOf = (some) => some.reduce((most, { effect }) => Math.max(most, Math.abs(effect)), 0);
const spokenWords = effects.filter(({ word }) => word);
const ranked = [...effects].sort((a, b) => Math.abs(b.effect) - Math.abs(a.effect)), largestEffect = largestOf(effects);

function shade(effect, limit) {
  return `rgb(${effect > 0 ? "225 95 20" : "30 125 230"} / ${limit ? Math.abs(effect) / limit : 0})`;
}

function shadesKey(limit, what) {
  const bar = element("i");
  bar.style.background = `linear-gradient(to right, ${[-1, 0, 1].map((end) => shade(end, 1))})`;
  return element("p", { className: "shades hint" }, `${what}: ${signed(-limit, limit)}`, bar, signed(limit, limit));
}

const effectAsText = ({ effect }) => (effect < 0 ? "\u2212" : "+") + Math.abs(effect).toPrecision(3);
const subjectOf = ({ modality, word }) => (word ? `\u201c${word}\u201d` : modality);
const describe = (row) => `${subjectOf(row)} at ${inSeconds(row.onset)}: effect ${effectAsText(row)}`;

function goTo(row) {
  $("effect").textContent = describe(row);
  seek(row.onset - data.start);
}

function showTranscript() {
  const limit = largestOf(spokenWords);
  const buttons = spokenWords.map((row) => {
    const button = element("button", { title: describe(row), onclick: () => goTo(row) }, row.word);
    button.style.background = shade(row.effect, limit);
    return button;
  });
  const transcript = element("div", { id: "transcript", dir: "auto", role: "toolbar", ariaLabel: "Transcript" }, linkByArrows(buttons).flatMap((button) => [button, " "]));
  $("more").append(element("h2", {}, "Transcript"), transcript, shadesKey(limit, "A word's effect"));
  let current;
  afterDraw.push(() => {
    const now = buttons[spokenWords.findLastIndex(({ onset }) => onset <= data.start + state.time + 1e-6)];
    if (now === current) return;
    current?.removeAttribute("aria-current");
    (current = now)?.setAttribute("aria-current", true);
    // Scroll only the transcript, and only as far as it takes to show the word.
    if (now) transcript.scrollTop = clamp(transcript.scrollTop, now.offsetTop + now.offsetHeight - transcript.clientHeight, now.offsetTop);
  });
}

function showTimeline() {
  const mark = (row) => ({ start: row.onset, end: row.onset + row.duration, colour: shade(row.effect, largestEffect), title: describe(row), onclick: () => goTo(row) });
  for (const modality of new Set(effects.map((row) => row.modality))) addTrack(modality, effects.filter((row) => row.modality === modality).map(mark));
  $("tracks").append(shadesKey(largestEffect, "Effect"));
  $("hint").prepend("Orange raises the response, and blue lowers it. Click a word or a second to go there. ");
}

function showLargest() {
  const cells = (...texts) => texts.map((text) => element("span", {}, text));
  const button = (row) => element("button", { className: "row", onclick: () => goTo(row) }, cells(subjectOf(row), inSeconds(row.onset), effectAsText(row)));
  const heading = element("div", { className: "row heading" }, cells("Largest effects", "at", "effect"));
  document.querySelector("aside").prepend(heading, element("div", { id: "largest" }, ranked.slice(0, N_LARGEST).map(button)));
}

document.body.classList.add("explain");
$("finding").textContent = finding;
if (spokenWords.length) showTranscript();
$("more").append(element("p", { id: "effect", role: "status" }));
showTimeline();
showLargest();
document.querySelector("footer").prepend(element("h2", {}, "What this cannot show"), Object.assign(bullets(limits), { id: "limits" }));
outlineRegion(target);
if (ranked.length) goTo(ranked[0]);
