// Shows each set of values on a brain of its own. All brains turn together.

const VERTICES = 2 * HEMISPHERE;
const labels = unpack(data.atlas.labels, Int16Array), scale = unpack(data.scale, Uint8Array);
const mesh = {
  points: Float32Array.from(unpack(data.mesh.points, Int16Array), (hundredths) => hundredths / 100),
  triangles: Uint16Array.from(data.mesh.triangles.flatMap((packed, side) => [...unpack(packed, Uint16Array)].map((v) => v + side * HEMISPHERE))),
  greys: Float32Array.from(unpack(data.mesh.greys, Uint8Array), (grey) => grey / 255),
};
mesh.normals = normalsOf(mesh.points, mesh.triangles);

class Panel {
  constructor(values) {
    this.node = $("panels").appendChild(fromTemplate("panel"));
    this.canvas = this.node.querySelector("canvas");
    this.brain = new Brain(this.canvas, mesh, scale);
    this.pointer = null; // where the pointer rests on the brain, and on which area
    this.load(values);
    this.followPointer();
    this.watchGraphics();
  }

  load({ label, frames, means, peak }) {
    Object.assign(this, { label, peak, frames: unpack(frames, Int8Array), means: unpack(means, Int16Array) });
    this.node.querySelector("figcaption").textContent = label;
  }

  // Return the mean over these areas of the atlas in each frame.
  curveOf(members) {
    const series = new Float32Array(data.frameCount), { sizes } = data.atlas;
    const total = members.reduce((sum, member) => sum + sizes[member], 0);
    for (const member of members) {
      const weight = ((this.peak / 32767) * sizes[member]) / total;
      series.forEach((_, frame) => (series[frame] += weight * this.means[member * data.frameCount + frame]));
    }
    return series;
  }

  // Return, as text, the mean over these areas now. A comparison's A and B get the same number of digits.
  reading(members) {
    const peak = Math.min(this.peak, ...panels.slice(0, 2).map((panel) => panel.peak));
    return signed(interpolate(this.curveOf(members), state.time / data.step), peak);
  }

  draw(outline) {
    const { brain, frames } = this, position = state.time / data.step, fraction = position % 1, last = data.frameCount - 1;
    const [before, after] = [0, 1].map((next) => Math.min(Math.floor(position) + next, last) * VERTICES);
    const values = new Float32Array(VERTICES);
    for (let v = 0; v < VERTICES; v++) values[v] = frames[before + v] + fraction * (frames[after + v] - frames[before + v]);
    brain.view = state.view;
    brain.set("value", values);
    brain.set("chosen", outline);
    brain.draw();
    this.node.querySelectorAll(".side").forEach((label, side) => {
      const at = brain.labelAt(side);
      label.hidden = !at;
      if (at) Object.assign(label.style, { left: `${at[0]}px`, top: `${at[1]}px` });
    });
    this.showTip();
  }

  showTip() {
    const tip = this.node.querySelector(".tip"), { x, y, area = -1 } = this.pointer ?? {};
    tip.hidden = area < 0;
    if (area < 0) return;
    const { name, plainName, members } = atlasRegion(area);
    tip.replaceChildren(element("span", {}, name), " ", this.reading(members), element("small", {}, plainName));
    Object.assign(tip.style, { left: `${clamp(x + 14, 0, this.canvas.clientWidth - tip.offsetWidth)}px`, top: `${y + 14}px` });
  }

  followPointer() {
    const { canvas, brain } = this, areaAt = (x, y) => labels[brain.vertexAt(x, y)] ?? -1;
    let drag = null;
    canvas.onpointerdown = ({ offsetX: x, offsetY: y, pointerId }) => {
      drag = { x, y, from: state.view, sign: brain.isMirroredAt(x, y) ? 1 : -1, moved: false };
      canvas.setPointerCapture(pointerId);
    };
    canvas.onpointermove = ({ offsetX: x, offsetY: y }) => {
      this.pointer = drag ? null : { x, y, area: areaAt(x, y) };
      this.showTip();
      if (drag && (drag.moved ||= Math.hypot(x - drag.x, y - drag.y) > 4)) turn(drag.from, (drag.sign * (x - drag.x)) / 120, (y - drag.y) / 120);
    };
    canvas.onpointerup = ({ offsetX: x, offsetY: y }) => {
      const area = drag && !drag.moved ? areaAt(x, y) : -1;
      drag = null;
      if (area >= 0) toggleRegion(atlasRegion(area), { turns: false });
    };
    canvas.onpointerleave = canvas.onpointercancel = () => {
      drag = this.pointer = null;
      this.showTip();
    };
  }

  watchGraphics() {
    const say = (textContent) => Object.assign(this.node.querySelector(".failure"), { textContent, hidden: !textContent });
    if (!this.brain.gl) say("This browser has WebGL switched off, so the brain cannot be drawn.");
    this.canvas.addEventListener("webglcontextlost", (event) => {
      event.preventDefault(); // this lets the browser restore it
      say("The browser has stopped drawing the brain: it lost its WebGL context. Reload the page.");
    });
    this.canvas.addEventListener("webglcontextrestored", () => {
      say("");
      this.brain.upload();
      draw();
    });
  }
}

const panels = data.panels.map((values) => new Panel(values));

function setView(view) {
  state.view = view;
  for (const button of $("views").children) button.setAttribute("aria-pressed", VIEWS[button.textContent] === view);
}

function turn(from, yaw, pitch) {
  setView({ ...from, yaw: from.yaw + yaw, pitch: clamp(from.pitch + pitch, -QUARTER, QUARTER) });
  draw();
}

for (const [name, view] of Object.entries(VIEWS)) {
  const onclick = () => {
    setView(view);
    draw();
  };
  $("views").append(element("button", { onclick }, name));
}
setView(VIEWS.Lateral);
$("bar").getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(scale), 255), 0, 0);
