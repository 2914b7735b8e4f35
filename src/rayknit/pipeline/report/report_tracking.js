// Plots the loops and the confidences of tracking in report.html.

const loopKinds = {
  loop: { color: "#3f78d1", singular: "loop", plural: "loops" },
  relocalization: { color: "#e08a00", singular: "relocalization", plural: "relocalizations" },
  join: { color: "#7a4fb5", singular: "join of segments", plural: "joins of segments" },
};
const lostColor = "#b3261e";

function appendLoopPath(svg, [frame, referenceFrame, inlierCount, kind], d) {
  const path = appendShape(svg, "path", { d, stroke: loopKinds[kind].color, class: "loop" });
  appendShape(path, "title", {}, `Frame ${frame} to frame ${referenceFrame}: ${kind}, ${inlierCount} inliers`);
}

// Draws each loop as an arc between its two frames, above the confidences on the same axis.
function drawTimeline(svg, frameCount, { bin_size: binSize, confidence_bins: bins, loops }) {
  const [left, width, top, height] = [44, 640, loops.length > 0 ? 170 : 12, 170];
  const toX = (frame) => left + (width * Math.min(frame, frameCount)) / frameCount;
  const toY = (percent) => top + height * (1 - percent / 100);
  svg.setAttribute("viewBox", `0 0 700 ${top + height + 40}`);
  for (const percent of [0, 50, 100]) {
    appendShape(svg, "path", { d: `M${left} ${toY(percent)}h${width}`, class: "grid" });
    appendShape(svg, "text", { x: left - 6, y: toY(percent) + 4, "text-anchor": "end" }, `${percent}%`);
  }
  const step = Math.max(roundDownToStep(frameCount / 4), 1);
  for (let frame = 0; frame <= frameCount; frame += step) {
    appendShape(svg, "text", { x: toX(frame), y: toY(0) + 16, "text-anchor": "middle" }, formatCount(frame));
  }
  appendShape(svg, "text", { x: left + width / 2, y: toY(0) + 34, "text-anchor": "middle" }, "Frame");

  const listPoints = (column) => bins.map((bin, i) => [toX((i + 0.5) * binSize), toY(bin[column])]);
  if (binSize > 1) appendShape(svg, "polygon", { points: [...listPoints(1), ...listPoints(0).reverse()], class: "range" });
  appendShape(svg, "polyline", { points: listPoints(1), class: "confidence" });
  for (const [i, [minimum, mean]] of bins.entries()) {
    const [first, last] = [i * binSize, Math.min((i + 1) * binSize, frameCount) - 1];
    const box = { x: toX(first), y: top, width: toX(last + 1) - toX(first), height };
    const column = appendShape(svg, "rect", { ...box, class: minimum === 0 ? "lost" : "bin" });
    appendShape(column, "title", {}, first < last ? `Frames ${first} to ${last}: mean ${mean}%, minimum ${minimum}%`
      : `Frame ${first}: ${minimum === 0 ? "lost" : `${mean}%`}`);
  }
  for (const loop of loops) {
    const [end, start] = [toX(loop[0] + 0.5), toX(loop[1] + 0.5)];
    const rise = 12 + (145 * Math.abs(end - start)) / width;
    appendLoopPath(svg, loop, `M${start} ${top - 4}Q${(start + end) / 2} ${top - 4 - 2 * rise} ${end} ${top - 4}`);
  }
}

// Draws the trajectory as seen along the up direction, and a line between the two cameras of each loop.
function drawTrajectory(svg, cameras, up, { loops, pose_frames: poseFrames }) {
  const right = normalize(cross(Math.abs(up[0]) < 0.9 ? cross(up, [1, 0, 0]) : [0, 1, 0], up));
  const down = cross(right, up);
  const positions = cameras.map(({ position }) => [dot(position, right), dot(position, down)]);
  const [x, y, width, height] = computeBounds(positions);
  const scale = 300 / (Math.max(width, height) || 1);
  const points = positions.map((p) => [scale * (p[0] - x - width / 2), scale * (p[1] - y - height / 2)]);
  svg.setAttribute("viewBox", "-175 -175 350 350");
  appendShape(svg, "polyline", { points, class: "confidence" });
  const findPoint = (frame) => points[Math.max(poseFrames.findLastIndex((other) => other <= frame), 0)];
  for (const loop of poseFrames.length === points.length ? loops : []) {
    if (Math.min(loop[0], loop[1]) < poseFrames[0] || loop[1] > poseFrames.at(-1)) continue;
    const [cx, cy] = findPoint(loop[0]);
    appendLoopPath(svg, loop, `M${findPoint(loop[1])}L${cx} ${cy}`);
    appendShape(svg, "circle", { cx, cy, r: 3, fill: loopKinds[loop[3]].color, "pointer-events": "none" });
  }
  for (const [label, [cx, cy], dy] of [["start", points[0], -8], ["end", points.at(-1), 16]]) {
    appendShape(svg, "circle", { cx, cy, r: 3, class: "endpoint" });
    appendShape(svg, "text", { x: cx, y: cy + dy, "text-anchor": "middle", class: "label" }, label);
  }
}

function showTracking(stage, tracking) {
  const section = insertSection("tracking", "Tracking");
  const kinds = Object.entries(loopKinds).map(([kind, entry]) => ({ ...entry, count: tracking.loop_counts[kind] }));
  const legend = kinds.filter(({ count }, i) => count > 0 || i === 0)
    .map(({ count, color, singular, plural }) => [`${formatCount(count)} ${count === 1 ? singular : plural}`, color]);
  appendLegend(section, [...legend, [`${formatCount(stage.lost_frame_count)} of ${formatCount(stage.frames)} frames lost`, lostColor]]);
  const row = appendElement(section, "div", "", "row");
  const timeline = appendElement(row, "figure", "", "timeline");
  drawTimeline(appendShape(timeline, "svg", { role: "img" }), stage.frames, tracking);
  appendElement(timeline, "figcaption", "A frame's confidence is the fraction of its measurements that agree with its " +
    `pose.${tracking.bin_size > 1 ? ` The line is the mean of ${tracking.bin_size} frames, and the band their minimum.` : ""}` +
    `${tracking.loops.length > 0 ? " An arc connects two frames that show the same view." : ""}`, "caption");
  const cameras = decodeCameras(data.trajectory);
  if (cameras.length < 2) return;
  const plan = appendElement(row, "figure", "", "trajectory");
  drawTrajectory(appendShape(plan, "svg", { role: "img" }), cameras, data.up_direction, tracking);
  appendElement(plan, "figcaption", "The trajectory from above.", "caption");
}
