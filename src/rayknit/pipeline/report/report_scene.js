// Draws the scene of report.html. It rasterizes in software with a depth buffer, so the page needs no GPU.

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const combineVectors = (a, s, b, t) => [0, 1, 2].map((i) => s * a[i] + t * b[i]);
const normalize = (a) => combineVectors(a, 1 / Math.hypot(...a), a, 0);

// A vertex has its position and its two texture coordinates.
const vertexSize = 5;
const opaqueAlpha = 0xff000000;

function decodeBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; ++i) bytes[i] = characters.charCodeAt(i);
  return bytes.buffer;
}

function decodeCameras(base64) {
  const values = new Float32Array(decodeBase64(base64));
  return Array.from({ length: values.length / 12 }, (_, i) => {
    const [position, x, y, z] = [0, 3, 6, 9].map((k) => [...values.subarray(12 * i + k, 12 * i + k + 3)]);
    return { position, x, y, z };
  });
}

// Returns the levels that the charts' padding allows.
function buildMipmaps(image) {
  let source = image;
  return [1, 2, 4, 8].map((factor) => {
    const [width, height] = [Math.ceil(image.width / factor), Math.ceil(image.height / factor)];
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    const context = canvas.getContext("2d", { willReadFrequently: true });
    context.drawImage(source, 0, 0, width, height);
    source = canvas;
    return { width, height, texels: new Int32Array(context.getImageData(0, 0, width, height).data.buffer) };
  });
}

// Calls onTexture() whenever a part has received its `mipmaps`.
function decodeMeshParts(onTexture) {
  return [...document.querySelectorAll("script.mesh-part")].map((element) => {
    const [vertices, indices, jpeg] = element.textContent.split(" ");
    const part = { vertices: new Float32Array(decodeBase64(vertices)), indices: new Int32Array(decodeBase64(indices)) };
    part.transformed = part.vertices.slice();
    const image = new Image();
    image.onload = () => {
      part.mipmaps = buildMipmaps(image);
      onTexture();
    };
    image.src = `data:image/jpeg;base64,${jpeg}`;
    return part;
  });
}

// Interpolates two colors with a `weight` from 0 to 256, red and blue in one multiplication.
function mixColors(a, b, weight) {
  const redBlue = Math.imul(a & 0xff00ff, 256 - weight) + Math.imul(b & 0xff00ff, weight);
  const green = (a & 0xff00) * (256 - weight) + (b & 0xff00) * weight;
  return ((redBlue >>> 8) & 0xff00ff) | ((green >> 8) & 0xff00);
}

function sampleTexture({ width, height, texels }, u, v) {
  const x = (256 * Math.min(Math.max(u * width - 0.5, 0), width - 1.01)) | 0;
  const y = (256 * Math.min(Math.max(v * height - 0.5, 0), height - 1.01)) | 0;
  const index = (y >> 8) * width + (x >> 8);
  const top = mixColors(texels[index], texels[index + 1], x & 255);
  return mixColors(top, mixColors(texels[index + width], texels[index + width + 1], x & 255), y & 255);
}

// An image with a depth buffer. Its methods take positions in the camera's frame; the focal length is the width.
class Framebuffer {
  constructor(width, height) {
    Object.assign(this, { width, height, canvas: Object.assign(document.createElement("canvas"), { width, height }) });
    this.image = new ImageData(width, height);
    this.pixels = new Int32Array(this.image.data.buffer);
    this.inverseDepths = new Float32Array(width * height);
  }

  clear() {
    this.pixels.fill(0);
    this.inverseDepths.fill(0);
  }

  drawPoint(x, y, z, color) {
    const { width, height, pixels, inverseDepths } = this;
    const [u, v] = [width / 2 + (width * x) / z, height / 2 + (width * y) / z];
    const size = Math.ceil(Math.min(0.008 / z, 0.005) * width);
    if (!(z > 0 && u >= 0 && v >= 0 && u < width - size && v < height - size)) return;
    for (let k = 0; k < size * size; ++k) {
      const index = (Math.floor(v) + Math.floor(k / size)) * width + Math.floor(u) + (k % size);
      if (1 / z <= inverseDepths[index]) continue;
      inverseDepths[index] = 1 / z;
      pixels[index] = color;
    }
  }

  // Draws the front of the triangle whose vertices start at the offsets a, b and c of `p`. Without `mipmaps`, it is
  // shaded. A pixel's barycentric coordinates are linear in its ray, so a corner may be behind the camera.
  drawTriangle(p, a, b, c, mipmaps) {
    const { width, height, pixels, inverseDepths } = this;
    const ax = p[a], ay = p[a + 1], az = p[a + 2], bx = p[b], by = p[b + 1], bz = p[b + 2];
    const cx = p[c], cy = p[c + 1], cz = p[c + 2];
    const x0 = by * cz - bz * cy, y0 = bz * cx - bx * cz, z0 = bx * cy - by * cx;
    const determinant = ax * x0 + ay * y0 + az * z0;
    if (!(determinant < 0) || Math.max(az, bz, cz) <= 0) return;
    const computeLowerBound = (i, j, k, size) => {
      if (az > 0 && bz > 0 && cz > 0) return Math.max(Math.min(i / az, j / bz, k / cz) * width + size / 2, 0);
      // The triangle is unbounded in this direction unless it is entirely on the other side.
      return Math.min(i - az, j - bz, k - cz) > 0 ? size : 0;
    };
    const left = Math.ceil(computeLowerBound(ax, bx, cx, width) - 0.5);
    const right = width - computeLowerBound(-ax, -bx, -cx, width) - 0.5;
    const top = Math.ceil(computeLowerBound(ay, by, cy, height) - 0.5);
    const bottom = height - computeLowerBound(-ay, -by, -cy, height) - 0.5;
    if (left > right || top > bottom) return;

    const x1 = cy * az - cz * ay, y1 = cz * ax - cx * az, z1 = cx * ay - cy * ax;
    const x2 = ay * bz - az * by, y2 = az * bx - ax * bz, z2 = ax * by - ay * bx;
    let texture = null, shade = 0;
    if (mipmaps) {
      const uvArea = (p[b + 3] - p[a + 3]) * (p[c + 4] - p[a + 4]) - (p[b + 4] - p[a + 4]) * (p[c + 3] - p[a + 3]);
      const texelsPerPixel = Math.abs((uvArea * mipmaps[0].width * mipmaps[0].height * az * bz * cz) / determinant);
      texture = mipmaps[Math.min(Math.max((0.5 * Math.log2(texelsPerPixel / width ** 2)) | 0, 0), mipmaps.length - 1)];
    } else {
      const nx = x0 + x1 + x2, ny = y0 + y1 + y2, nz = z0 + z1 + z2;
      const cosine = -(0.4 * nx + 0.5 * ny + 0.77 * nz) / Math.sqrt(nx * nx + ny * ny + nz * nz);
      shade = 0x010101 * Math.round(50 + 190 * Math.max(cosine, 0));
    }
    for (let row = top; row <= bottom; ++row) {
      const y = (row + 0.5 - height / 2) / width;
      for (let column = left; column <= right; ++column) {
        const x = (column + 0.5) / width - 0.5;
        const w0 = x0 * x + y0 * y + z0, w1 = x1 * x + y1 * y + z1, w2 = x2 * x + y2 * y + z2;
        if (w0 > 0 || w1 > 0 || w2 > 0) continue;
        const sum = w0 + w1 + w2, index = row * width + column;
        if (sum / determinant <= inverseDepths[index]) continue;
        inverseDepths[index] = sum / determinant;
        pixels[index] = opaqueAlpha | (texture === null ? shade : sampleTexture(texture,
          (w0 * p[a + 3] + w1 * p[b + 3] + w2 * p[c + 3]) / sum, (w0 * p[a + 4] + w1 * p[b + 4] + w2 * p[c + 4]) / sum));
      }
    }
  }
}

// Stores the position at the start of each record of `stride` floats in the frame of `camera`.
function transformPositions(input, stride, { origin, axes }, output) {
  for (const [axisIndex, [x, y, z]] of axes.entries()) {
    const offset = dot(origin, [x, y, z]);
    for (let i = 0; i < input.length; i += stride) {
      output[i + axisIndex] = x * input[i] + y * input[i + 1] + z * input[i + 2] - offset;
    }
  }
}

function drawCameras(context, { origin, axes }, cameras, trajectory) {
  const { width, height } = context.canvas;
  const drawPolyline = (positions, style) => {
    context.strokeStyle = style;
    context.beginPath();
    let isConnected = false;
    for (const position of positions) {
      const [x, y, z] = axes.map((axis) => dot(combineVectors(position, 1, origin, -1), axis));
      if (z > 0) context[isConnected ? "lineTo" : "moveTo"](width / 2 + (width * x) / z, height / 2 + (width * y) / z);
      isConnected = z > 0;
    }
    context.stroke();
  };
  const frustumDepth = 0.25 / Math.sqrt(cameras.length + 4);
  for (const camera of cameras) {
    const [a, b, c, d] = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([i, j]) => {
      const ray = combineVectors(camera.z, 1, combineVectors(camera.x, 0.5 * i, camera.y, 0.375 * j), 1);
      return combineVectors(camera.position, 1, ray, frustumDepth);
    });
    drawPolyline([a, b, c, d, a, camera.position, b, c, camera.position, d], "#ffa53c");
  }
  drawPolyline(trajectory.map((camera) => camera.position), "#5ee08a");
}

// Returns a viewpoint that orbits about `up`, and starts behind and above `pose`.
function createViewpoint(up, pose = { position: [0, 0, -2], x: [1, 0, 0], y: [0, 1, 0] }) {
  const down = combineVectors(up, -1, up, 0);
  // The small term applies to a camera that is rolled by 90 degrees.
  const forward = normalize(cross(combineVectors(pose.x, 1, pose.y, 1e-3), down));
  const right = cross(down, forward);
  const distance = 1.3 * Math.max(Math.hypot(...pose.position), 1) + 1.4;
  const elevation = Math.asin(dot(pose.position, up) / (Math.hypot(...pose.position) + 1e-9));
  return {
    yaw: 0.3, pitch: Math.min(Math.max(elevation, 0.35), 0.8), distance, target: [0, 0, 0],
    computeCamera() {
      const heading = combineVectors(forward, Math.cos(this.yaw), right, Math.sin(this.yaw));
      const z = combineVectors(heading, Math.cos(this.pitch), down, Math.sin(this.pitch));
      const x = cross(down, heading);
      return { origin: combineVectors(this.target, 1, z, -this.distance), axes: [x, cross(z, x), z] };
    },
  };
}

function addNavigation(canvas, viewpoint, onChange) {
  function orbitView(yaw, pitch) {
    viewpoint.yaw += yaw;
    viewpoint.pitch = Math.min(Math.max(viewpoint.pitch + pitch, -1.57), 1.57);
    onChange();
  }
  canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
  canvas.onpointermove = ({ buttons, shiftKey, movementX, movementY }) => {
    if (buttons === 0) return;
    if (!shiftKey) return orbitView(movementX / 200, movementY / 200);
    const [x, y] = viewpoint.computeCamera().axes;
    const movement = combineVectors(x, movementX, y, movementY);
    viewpoint.target = combineVectors(viewpoint.target, 1, movement, -viewpoint.distance / canvas.clientWidth);
    onChange();
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    viewpoint.distance *= event.deltaY > 0 ? 1.12 : 1 / 1.12;
    onChange();
  };
  canvas.onkeydown = (event) => {
    const rotation = { ArrowLeft: [-0.1, 0], ArrowRight: [0.1, 0], ArrowUp: [0, -0.1], ArrowDown: [0, 0.1] }[event.key];
    if (!rotation) return;
    event.preventDefault();
    orbitView(...rotation);
  };
}

function showScene(data) {
  const section = document.querySelector("#scene");
  const [canvas, form] = ["canvas", "form"].map((tag) => section.querySelector(tag));
  const context = canvas.getContext("2d");
  const points = new Float32Array(decodeBase64(data.points));
  const [colors, transformedPoints] = [new Int32Array(points.buffer), points.slice()];
  const [cameras, trajectory] = [data.cameras, data.trajectory].map(decodeCameras);
  const poses = cameras.length > 0 ? cameras : trajectory;
  const viewpoint = createViewpoint(data.up_direction, poses[poses.length >> 1]);
  // A moving view is drawn at a lower resolution, and a still one is supersampled.
  const [draftBuffer, finalBuffer] = [0.6, 2].map((scale) =>
    new Framebuffer(Math.round(scale * canvas.width), Math.round(scale * canvas.height)));
  const parts = decodeMeshParts(() => parts.every((part) => part.mipmaps) && drawScene(finalBuffer));

  function drawScene(buffer) {
    const camera = viewpoint.computeCamera();
    const mode = form.elements.mode.value;
    buffer.clear();
    if (mode === "cloud") {
      transformPositions(points, 4, camera, transformedPoints);
      for (let i = 0; i < points.length; i += 4) {
        buffer.drawPoint(transformedPoints[i], transformedPoints[i + 1], transformedPoints[i + 2], colors[i + 3]);
      }
    } else {
      for (const { vertices, transformed, indices, mipmaps } of parts) {
        transformPositions(vertices, vertexSize, camera, transformed);
        for (let i = 0; i < indices.length; i += 3) {
          buffer.drawTriangle(transformed, vertexSize * indices[i], vertexSize * indices[i + 1],
            vertexSize * indices[i + 2], mode === "textured" ? mipmaps : undefined);
        }
      }
    }
    buffer.canvas.getContext("2d").putImageData(buffer.image, 0, 0);
    context.clearRect(0, 0, canvas.width, canvas.height);
    context.drawImage(buffer.canvas, 0, 0, canvas.width, canvas.height);
    if (form.elements.cameras.checked) drawCameras(context, camera, cameras, trajectory);
  }

  const triangleCount = parts.reduce((sum, part) => sum + part.indices.length / 3, 0);
  section.querySelector("p").textContent = [
    parts.length > 0 ? `${data.is_mesh_reduced ? "A preview with " : ""}${formatCount(triangleCount)} triangles ` +
      "of textured.glb." : "",
    points.length > 0 ? `${formatCount(points.length / 4)} points of ${data.points_file}.` : "",
    cameras.length > 0 ? "The cameras are orange." : "",
    trajectory.length > 0 ? "The trajectory is green." : "",
    "Drag or use the arrow keys to orbit, drag with Shift to pan, and scroll to zoom.",
  ].join(" ");
  for (const input of form.elements.mode) input.disabled = input.value !== "cloud" && parts.length === 0;
  form.elements.mode.value = parts.length > 0 ? "textured" : "cloud";
  form.onchange = () => drawScene(finalBuffer);
  let timer;
  addNavigation(canvas, viewpoint, () => {
    drawScene(draftBuffer);
    clearTimeout(timer);
    timer = setTimeout(() => drawScene(finalBuffer), 300);
  });
  section.hidden = false;
  drawScene(parts.length > 0 ? draftBuffer : finalBuffer);
}
