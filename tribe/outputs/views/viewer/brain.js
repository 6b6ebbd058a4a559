// Draws the two hemispheres with WebGL. Apart they turn as mirror images; joined they turn as one brain.

const HEMISPHERE = 10242; // vertices
const QUARTER = Math.PI / 2;
const VIEWS = {
  Lateral: { yaw: 0, pitch: 0, joined: false },
  Medial: { yaw: 2 * QUARTER, pitch: 0, joined: false },
  Ventral: { yaw: 0, pitch: -QUARTER, joined: false },
  Dorsal: { yaw: 0, pitch: QUARTER, joined: false },
  Whole: { yaw: -0.55, pitch: 0.3, joined: true },
};
const LENGTH = 232, HEIGHT = 175, HALF_GAP = 43; // in mm, with a margin

const VERTEX_SHADER = `
  attribute vec3 point, normal;
  attribute float grey, value, chosen;
  uniform mat3 turn;
  uniform vec3 shift, zoom;
  varying vec3 facing, marks;
  void main() {
    facing = turn * normal;
    marks = vec3(grey, value, chosen);
    gl_Position = vec4((turn * point + shift) * zoom, 1.0);
  }`;
const FRAGMENT_SHADER = `
  precision mediump float;
  uniform sampler2D scale;
  varying vec3 facing, marks;
  void main() {
    vec4 paint = texture2D(scale, vec2((marks.y + 127.5) / 255.0, 0.5));
    vec3 colour = mix(vec3(marks.x), paint.rgb, paint.a), n = normalize(facing);
    colour *= (0.42 + 0.58 * max(dot(n, vec3(-0.25, 0.4, 0.88)), 0.0)) * pow(clamp(n.z / 0.45, 0.2, 1.0), 0.7);
    gl_FragColor = vec4(mix(colour, vec3(1.0), 1.0 - smoothstep(0.16, 0.24, abs(marks.z - 0.5))), 1.0);
  }`;

class Brain {
  constructor(canvas, mesh, scale) {
    Object.assign(this, { canvas, scale, view: VIEWS.Lateral }, mesh);
    this.gl = canvas.getContext("webgl", { preserveDrawingBuffer: true });
    if (this.gl) this.upload();
  }

  // Send the shaders and the mesh to the graphics card. That is needed again after a context was lost.
  upload() {
    const { gl, points, triangles, normals, greys, scale } = this;
    this.program = gl.createProgram();
    for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]]) {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
    }
    gl.linkProgram(this.program);
    gl.useProgram(this.program);
    gl.enable(gl.DEPTH_TEST);
    this.buffers = {};
    this.set("point", points, 3);
    this.set("normal", normals, 3);
    this.set("grey", greys);
    gl.bindBuffer(gl.ELEMENT_ARRAY_BUFFER, gl.createBuffer());
    gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, triangles, gl.STATIC_DRAW);
    gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, 255, 1, 0, gl.RGBA, gl.UNSIGNED_BYTE, scale);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.LINEAR);
    for (const axis of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, axis, gl.CLAMP_TO_EDGE);
  }

  // Give the shader's attribute `name` its `size` numbers for each vertex.
  set(name, values, size = 1) {
    const gl = this.gl;
    if (!gl || gl.isContextLost()) return;
    const location = gl.getAttribLocation(this.program, name);
    gl.bindBuffer(gl.ARRAY_BUFFER, (this.buffers[name] ??= gl.createBuffer()));
    gl.bufferData(gl.ARRAY_BUFFER, values, gl.DYNAMIC_DRAW);
    gl.enableVertexAttribArray(location);
    gl.vertexAttribPointer(location, size, gl.FLOAT, false, 0, 0);
  }

  // The scale in pixels per mm, and the height in mm of a hemisphere. The two are stacked if that makes them larger.
  get layout() {
    const { clientWidth, clientHeight } = this.canvas, { joined, yaw, pitch } = this.view;
    const height = HEIGHT + (LENGTH - HEIGHT) * (joined ? 1 : Math.abs(Math.sin(yaw) * Math.sin(pitch)));
    const zoomFor = (columns, rows) => Math.min(clientWidth / (columns * LENGTH), clientHeight / (rows * height));
    if (joined) return { zoom: zoomFor(1, 1), height, isStacked: false };
    return { zoom: Math.max(zoomFor(2, 1), zoomFor(1, 2)), height, isStacked: zoomFor(1, 2) > zoomFor(2, 1) };
  }

  get zoom() {
    return this.layout.zoom;
  }

  // Return whether a drag from this point of the canvas moves the right hemisphere, which turns the other way.
  isMirroredAt(left, top) {
    const { clientWidth, clientHeight } = this.canvas;
    return !this.view.joined && (this.layout.isStacked ? top > clientHeight / 2 : left > clientWidth / 2);
  }

  // Return the viewer's right, up and near directions in RAS, and the shift of the left (0) or right (1) hemisphere.
  camera(side) {
    const { yaw, pitch, joined } = this.view, sign = side ? 1 : -1, out = joined ? -1 : sign;
    const level = [out * Math.cos(yaw), -Math.sin(yaw)];
    const right = [-level[1], level[0], 0];
    const up = [-level[0] * Math.sin(pitch), -level[1] * Math.sin(pitch), Math.cos(pitch)];
    const near = [level[0] * Math.cos(pitch), level[1] * Math.cos(pitch), Math.sin(pitch)];
    const axes = [right, up, near], { height, isStacked } = this.layout;
    const apart = isStacked ? [0, (-sign * height) / 2, 0] : [(sign * LENGTH) / 2, 0, 0];
    return { axes, shift: joined ? axes.map((axis) => axis[0] * sign * HALF_GAP) : apart };
  }

  // Return the position in pixels of a hemisphere's label, or null if the other hemisphere hides it.
  labelAt(side) {
    const { axes, shift } = this.camera(side), sign = side ? 1 : -1;
    const [x, y] = this.view.joined ? axes.map((axis) => sign * 120 * axis[0] - 70 * axis[2]) : [shift[0] + sign * 98, shift[1] + 70];
    const isHidden = this.view.joined && sign * axes[2][0] < -0.3;
    return isHidden ? null : [this.canvas.clientWidth / 2 + x * this.zoom, this.canvas.clientHeight / 2 - y * this.zoom];
  }

  draw() {
    const { gl, canvas } = this;
    if (!gl || gl.isContextLost()) return;
    fitToScreen(canvas);
    gl.viewport(0, 0, canvas.width, canvas.height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    const uniform = (name) => gl.getUniformLocation(this.program, name), count = this.triangles.length / 2;
    gl.uniform3f(uniform("zoom"), (2 * this.zoom) / canvas.clientWidth, (2 * this.zoom) / canvas.clientHeight, -1 / LENGTH);
    for (const side of [0, 1]) {
      const { axes, shift } = this.camera(side);
      gl.uniformMatrix3fv(uniform("turn"), false, [0, 1, 2].flatMap((column) => axes.map((axis) => axis[column])));
      gl.uniform3fv(uniform("shift"), shift);
      gl.drawElements(gl.TRIANGLES, count, gl.UNSIGNED_SHORT, 2 * side * count);
    }
  }

  // Return the vertex under a point of the canvas, or -1. It is the closest corner of the front triangle there.
  vertexAt(left, top) {
    const x = (left - this.canvas.clientWidth / 2) / this.zoom, y = (this.canvas.clientHeight / 2 - top) / this.zoom;
    const { points, triangles } = this, projected = new Float32Array(points.length), cameras = [this.camera(0), this.camera(1)];
    for (let i = 0; i < points.length; i += 3) {
      const { axes, shift } = cameras[i < 3 * HEMISPHERE ? 0 : 1];
      for (let k = 0; k < 3; k++) {
        projected[i + k] = axes[k][0] * points[i] + axes[k][1] * points[i + 1] + axes[k][2] * points[i + 2] + shift[k];
      }
    }
    const area = (a, b) => (projected[3 * a] - x) * (projected[3 * b + 1] - y) - (projected[3 * b] - x) * (projected[3 * a + 1] - y);
    let vertex = -1;
    for (let i = 0; i < triangles.length; i += 3) {
      const a = triangles[i], b = triangles[i + 1], c = triangles[i + 2];
      if (area(b, c) < 0 || area(c, a) < 0 || area(a, b) < 0) continue;
      const weights = [area(b, c), area(c, a), area(a, b)], nearest = triangles[i + weights.indexOf(Math.max(...weights))];
      if (vertex < 0 || projected[3 * nearest + 2] > projected[3 * vertex + 2]) vertex = nearest;
    }
    return vertex;
  }
}

function normalsOf(points, triangles) {
  const normals = new Float32Array(points.length);
  for (let i = 0; i < triangles.length; i += 3) {
    const corners = [3 * triangles[i], 3 * triangles[i + 1], 3 * triangles[i + 2]];
    const edge = (corner, k) => points[corners[corner] + (k % 3)] - points[corners[0] + (k % 3)];
    for (let k = 0; k < 3; k++) {
      const part = edge(1, k + 1) * edge(2, k + 2) - edge(1, k + 2) * edge(2, k + 1);
      for (const corner of corners) normals[corner + k] += part;
    }
  }
  return normals;
}

// Return the view that faces these vertices: a named one if it shows them well, and else one from straight above them.
function viewOf(vertices, normals) {
  const sum = [0, 0, 0];
  for (const vertex of vertices) {
    const mirror = [vertex < HEMISPHERE ? -1 : 1, 1, 1];
    for (const k of [0, 1, 2]) sum[k] += mirror[k] * normals[3 * vertex + k];
  }
  const [out, front, up] = sum.map((part) => part / Math.hypot(...sum));
  const facesThem = ({ yaw, pitch, joined }) =>
    !joined && Math.cos(pitch) * (out * Math.cos(yaw) - front * Math.sin(yaw)) + up * Math.sin(pitch) > 0.75;
  return Object.values(VIEWS).find(facesThem) ?? { yaw: Math.atan2(-front, out), pitch: Math.asin(up), joined: false };
}
