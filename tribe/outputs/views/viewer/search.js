// The search box. It finds an area, with both sides or one, by its code, its plain name or a common name.

const wordsOf = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];

const withWords = (region) => ({ ...region, words: wordsOf(`${region.name} ${region.plainName} ${region.keywords ?? ""}`) });

function atlasEntries() {
  const { names, keywords, commonNames } = data.atlas, bothSides = [], oneSide = [];
  names.forEach((name, index) => {
    const side = { L_: "left", R_: "right" }[name.slice(0, 2)] ?? "";
    const region = { ...atlasRegion(index), keywords: keywords[index] };
    const twin = side === "left" ? names.indexOf(`R_${name.slice(2)}`) : -1;
    if (twin >= 0) bothSides.push({ ...region, name: name.slice(2), members: [index, twin] });
    oneSide.push({ ...region, keywords: `${region.keywords} ${side}` });
  });
  return [...commonNames, ...bothSides, ...oneSide].map(withWords);
}

const search = { entries: atlasEntries(), matches: [], active: 0 };

// A region matches if each word of the query begins one of its words.
const matcherFor = (query) => ({ words }) => wordsOf(query).every((start) => words.some((word) => word.startsWith(start)));

// Return the matching regions. Those with that very code come first.
function findRegions(query) {
  const typed = query.trim().toLowerCase();
  const closeness = ({ name }) => {
    const code = name.toLowerCase(), area = code.replace(/^[lr]_/, "");
    return [code === typed, area === typed, code.startsWith(typed), true].indexOf(true);
  };
  const groups = data.listing.listed.filter(({ name }) => search.entries.every((entry) => entry.name !== name));
  return [...groups.map(withWords), ...search.entries].filter(matcherFor(query)).sort((a, b) => closeness(a) - closeness(b));
}

function openMatches() {
  search.matches = findRegions($("search").value);
  const option = (region, index) =>
    element("li", { id: `match-${index}`, role: "option", onclick: () => pickMatch(region) }, region.name, element("small", {}, region.plainName));
  $("matches").replaceChildren(...search.matches.map(option));
  const onWall = data.atlas.onWall.map(withWords).filter(matcherFor($("search").value)).map(({ name }) => name);
  if (onWall.length) $("matches").append(element("li", {}, `Left out for lying mostly on the medial wall: ${onWall.join(", ")}.`));
  else if (!search.matches.length) $("matches").append(element("li", {}, "No area of this atlas has that name."));
  showMatches(true);
  activateMatch(0);
}

function showMatches(isOpen) {
  $("matches").hidden = !isOpen;
  $("search").setAttribute("aria-expanded", isOpen);
}

function activateMatch(index) {
  $(`match-${search.active}`)?.removeAttribute("aria-selected");
  search.active = clamp(index, 0, search.matches.length - 1);
  const option = $(`match-${search.active}`);
  option?.setAttribute("aria-selected", true);
  option?.scrollIntoView({ block: "nearest" });
  $("search").setAttribute("aria-activedescendant", option?.id ?? "");
}

function pickMatch(region) {
  $("search").value = "";
  showMatches(false);
  // Leaving the box gives Space and the arrows back to the player, and closes a phone's keyboard.
  $("area").focus({ preventScroll: true });
  outlineRegion(region);
  refresh();
}

$("search").oninput = $("search").onclick = openMatches;
$("search").onblur = () => showMatches(false);
$("matches").onmousedown = (event) => event.preventDefault(); // or the box would close before the click
$("search").onkeydown = (event) => {
  const move = { ArrowUp: -1, ArrowDown: 1 }[event.key], isOpen = !$("matches").hidden;
  if (move && isOpen) activateMatch(search.active + move);
  else if (move) openMatches();
  else if (event.key === "Enter" && isOpen && search.matches.length) pickMatch(search.matches[search.active]);
  else if (event.key === "Escape") showMatches(false);
  else return;
  event.preventDefault();
};
