// Playing, seeking and the keyboard, and the tracks that mark moments below the chart.

function seek(time) {
  state.time = clamp(time, 0, data.seconds);
  if (state.playing) state.playing.origin = performance.now() / 1000 - state.time;
  for (const { audio } of audible) audio.currentTime = state.time;
  draw();
}

function play() {
  const playing = (state.playing = {});
  seek(state.time < data.seconds ? state.time : 0);
  for (const { audio } of audible) audio.play().catch(() => {}); // if the browser refuses to play sound, go on without it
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
  for (const { audio } of audible) audio.pause();
  $("play").setAttribute("aria-label", "Play");
}

// Go to the next or the previous time point, also from between two.
function stepBy(direction) {
  const position = state.time / data.step;
  seek((direction > 0 ? Math.floor(position + 1e-6) + 1 : Math.ceil(position - 1e-6) - 1) * data.step);
}

// Make a row of buttons a single stop for Tab. Within it, the arrows press the next or the previous one.
function linkByArrows(buttons) {
  let stop = buttons[0];
  buttons.forEach((button, index) => {
    button.tabIndex = index ? -1 : 0;
    button.onfocus = () => {
      stop.tabIndex = -1;
      (stop = button).tabIndex = 0;
    };
    button.onkeydown = (event) => {
      const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: buttons.length - 1 }[event.key];
      if (next === undefined || event.shiftKey || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      buttons[next]?.focus();
      buttons[next]?.click();
    };
  });
  return buttons;
}

// Add a track. Each mark has a start and an end in the stimulus's seconds, a colour, a title and what a click does.
function addTrack(name, marks) {
  const percent = (seconds) => `${(100 * seconds) / data.seconds}%`;
  const button = ({ start, end, colour, title, onclick }) => {
    const node = element("button", { title, onclick });
    Object.assign(node.style, { left: percent(start - data.start), width: percent(end - start), background: colour });
    return node;
  };
  const strip = element("div", { role: "toolbar", ariaLabel: name }, linkByArrows(marks.map(button)));
  $("tracks").append(element("div", { className: "track" }, element("span", {}, name), strip));
}

// Space plays wherever the focus is, except in controls that cannot do without it. Enter presses a button.
const needsKeys = (target) => target.matches("#search, select, summary");

onkeydown = (event) => {
  if (event.defaultPrevented || needsKeys(event.target) || event.altKey || event.ctrlKey || event.metaKey) return;
  const across = { ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0, down = { ArrowUp: -1, ArrowDown: 1 }[event.key] ?? 0;
  if (event.key === "/") $("search").focus();
  else if (event.shiftKey && (across || down)) turn(state.view, (-across * QUARTER) / 6, (down * QUARTER) / 6);
  else if (isTimed && across) stepBy(across);
  else if (isTimed && event.key === " ") $("play").click();
  else return;
  event.preventDefault();
};
// Firefox presses the focused button when Space is released.
onkeyup = (event) => isTimed && event.key === " " && !needsKeys(event.target) ? event.preventDefault() : undefined;

$("slider").max = data.seconds;
$("slider").oninput = () => seek(Number($("slider").value));
$("play").onclick = () => (state.playing ? pause() : play());
