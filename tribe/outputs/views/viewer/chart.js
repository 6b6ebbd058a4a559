// Draws curves over time. Each has a series, a colour, and perhaps dashes.

class Chart {
  constructor(canvas, { start, step, seconds, reliableSpan }) {
    Object.assign(this, { canvas, start, step, seconds, reliableSpan });
  }

  // The margins line the time axis up with the tracks and the slider below it.
  get box() {
    return { left: 48, width: this.canvas.clientWidth - 48 - 16, height: this.canvas.clientHeight - 22 };
  }

  timeAt(x) {
    return ((x - this.box.left) / this.box.width) * this.seconds;
  }

  draw(curves, time) {
    fitToScreen(this.canvas);
    const pen = this.canvas.getContext("2d"), { left, width, height } = this.box;
    const style = (name) => getComputedStyle(this.canvas).getPropertyValue(name);
    let low = Math.min(0, ...curves.map((curve) => Math.min(...curve.series.filter(Number.isFinite))));
    let high = Math.max(0, ...curves.map((curve) => Math.max(...curve.series.filter(Number.isFinite))));
    const margin = 0.1 * (high - low) || 1;
    [low, high] = [low - margin, high + margin];
    const across = (seconds) => left + (width * seconds) / this.seconds;
    const down = (value) => (height * (high - value)) / (high - low);
    const line = (points, colour, thickness, dashes = []) => {
      pen.setLineDash(dashes);
      Object.assign(pen, { strokeStyle: colour, lineWidth: thickness, lineJoin: "round" });
      pen.beginPath();
      for (const [x, y] of points) pen.lineTo(x, y);
      pen.stroke();
    };
    const write = (text, x, y, colour, textAlign) => {
      Object.assign(pen, { fillStyle: colour, textAlign, textBaseline: "middle", font: "12px system-ui, sans-serif" });
      pen.fillText(text, x, y);
    };

    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, this.canvas.clientWidth, this.canvas.clientHeight);
    pen.fillStyle = style("--panel");
    pen.fillRect(left, 0, width, height);
    const [first, last] = this.reliableSpan.map((time) => across(Math.max(0, Math.min(time - this.start, this.seconds))));
    pen.fillStyle = style("--edge");
    pen.fillRect(left, 0, first - left, height);
    pen.fillRect(last, 0, left + width - last, height);
    for (const value of ticks(low, high, 4)) {
      line([[left, down(value)], [left + width, down(value)]], style("--rule"), value ? 1 : 2);
      write(Math.abs(value) < 1e-3 && value ? value.toExponential() : value, left - 6, Math.max(6, down(value)), style("--faint"), "right");
    }
    for (const seconds of ticks(this.start, this.start + this.seconds, width / 80)) {
      write(`${seconds} s`, across(seconds - this.start), height + 12, style("--faint"), "center");
    }
    curves.forEach(({ series, colour, dashes }) => {
      const held = [...series, series.at(-1)];
      line(held.map((value, point) => [across(Math.min(point * this.step, this.seconds)), down(value)]), colour, series.length > width / 4 ? 1.2 : 2.2, dashes);
    });
    line([[across(time), 0], [across(time), height]], style("--ink"), 1.5);
  }
}

function ticks(low, high, maxSteps) {
  const power = 10 ** Math.floor(Math.log10((high - low) / Math.max(maxSteps, 1)));
  const step = [1, 2, 5, 10].find((size) => (high - low) / (size * power) <= Math.max(maxSteps, 1)) * power;
  const values = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) values.push(Number((index * step).toPrecision(6)) + 0);
  return values;
}
