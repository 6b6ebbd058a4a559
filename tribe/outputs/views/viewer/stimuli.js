// Plays each stimulus: its frames with the part that the model saw, its words and its sound.

class Stimulus {
  constructor(stimulus) {
    Object.assign(this, stimulus, { node: fromTemplate("stimulus"), shown: -1 });
    this.audio = this.sound && new Audio(`data:audio/mpeg;base64,${this.sound}`);
    this.image = this.node.querySelector("img");
    this.image.onload = () => this.drawSquare();
    this.node.querySelector(".picture").hidden = !this.pictures.length;
    this.node.querySelector(".words").hidden = !this.lines.length;
    this.node.querySelector(".seen").textContent = this.seen;
    if (this.caption || this.pictures.length || this.lines.length) $("stimuli").append(this.node);
    if (this.audio) {
      this.button = element("button", { onclick: () => hear(this.audio.muted ? this : null) }, `Sound ${this.label}`.trim());
      $("sounds").append(this.button);
    }
  }

  // Outline the central square and dim the rest. `square` is its side as a share of the picture's shorter one.
  drawSquare() {
    if (!this.square) return;
    const { naturalWidth: width, naturalHeight: height } = this.image, side = this.square * Math.min(width, height);
    const x = (width - side) / 2, y = (height - side) / 2, svg = this.node.querySelector("svg");
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    svg.querySelector("path").setAttribute("d", `M0 0h${width}v${height}H0z M${x} ${y}h${side}v${side}H${x}z`);
    for (const [name, value] of Object.entries({ x, y, width: side, height: side })) svg.querySelector("rect").setAttribute(name, value);
  }

  draw() {
    const { pictures, lines, node } = this, { time } = state;
    const index = Math.min(Math.floor((time / data.seconds) * pictures.length + 1e-6), pictures.length - 1);
    if (index !== this.shown) this.image.src = `data:image/jpeg;base64,${pictures[(this.shown = index)]}`;
    const line = lines.findLast((words) => words[0][1] <= time + 1e-6);
    const isOver = !line || time > line.at(-1)[1] + line.at(-1)[2] + data.linger;
    const spoken = ([text, start]) => element("span", { className: start <= time + 1e-6 ? "said" : "" }, `${text} `);
    node.querySelector(".words").replaceChildren(...(isOver ? [] : line.map(spoken)));
    if (!this.caption) return;
    const clock = element("span", { className: "value hint" }, `at ${(this.start + time).toFixed(1)} s`);
    node.querySelector(".caption").replaceChildren(element("span", {}, this.caption), " ", clock);
  }
}

const stimuli = data.stimuli.map((stimulus) => new Stimulus(stimulus));
const audible = stimuli.filter((stimulus) => stimulus.audio);

// Let one stimulus be heard, or none. The others play on in silence, so that they keep in step.
function hear(chosen) {
  for (const stimulus of audible) {
    stimulus.audio.muted = stimulus !== chosen;
    stimulus.button.setAttribute("aria-pressed", stimulus === chosen);
  }
}

hear(audible[0]);
