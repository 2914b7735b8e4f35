// Shows the maps and the georeferencing residuals in report.html.

const markerRoles = {
  camera: { color: "#ffffff", label: "camera" },
  rejected_gps: { color: "#ff5147", label: "camera whose GPS fix is left out" },
  control: { color: "#ffd21f", label: "control point" },
  check: { color: "#35d6e8", label: "check point" },
  outlier: { color: "#ff5147", label: "control point that is left out" },
  unmeasured: { color: "#9aa1ad", label: "point with too few marks" },
};
const isCameraMarker = ({ role }) => role === "camera" || role === "rejected_gps";

function formatLength(meters) {
  if (Math.abs(meters) >= 1000) return `${(meters / 1000).toFixed(2)} km`;
  return Math.abs(meters) < 1 ? `${(100 * meters).toFixed(1)} cm` : `${meters.toFixed(2)} m`;
}

// Returns the round factor that makes the median offset of the markers with this role about `length` long.
function selectExaggeration(markers, roles, length) {
  const offsets = markers.filter(({ role, offset }) => offset && roles.includes(role))
    .map(({ offset }) => Math.hypot(...offset)).sort((a, b) => a - b);
  return offsets.length > 0 ? Math.max(roundDownToStep(length / (offsets[offsets.length >> 1] || length)), 1) : 0;
}

// `pixel` is about the size of a screen pixel in the plan's unit.
function drawMarker(layer, marker, pixel, exaggeration) {
  const { name, role, position: [x, y], offset, residual_m: residual } = marker;
  const group = appendShape(layer, "g", { fill: markerRoles[role].color, color: markerRoles[role].color });
  appendShape(group, "title", {}, residual ? `${name}: ${formatLength(residual[0])} horizontally and ` +
    `${formatLength(residual[1])} vertically` : name);
  if (offset) {
    // A gross error would cross the whole plan.
    const factor = Math.min(exaggeration, (120 * pixel) / Math.hypot(...offset));
    const d = `M${x} ${y}l${factor * offset[0]} ${factor * offset[1]}`;
    for (const className of ["outline", "residual"]) appendShape(group, "path", { d, class: className });
  }
  if (isCameraMarker(marker)) {
    appendShape(group, "circle", { cx: x, cy: y, r: 3.5 * pixel });
    return;
  }
  appendShape(group, "path", { d: `M${x} ${y - 8 * pixel}l${7 * pixel} ${12 * pixel}h${-14 * pixel}z` });
  const style = `font-size: ${13 * pixel}px; stroke-width: ${3 * pixel}px`;
  appendShape(group, "text", { x: x + 9 * pixel, y: y + 4 * pixel, style, class: "label" }, name);
}

function drawScaleBar(svg, x, y, pixel, unitM) {
  const lengthM = roundDownToStep(200 * pixel * unitM);
  appendShape(svg, "path", { d: `M${x} ${y - 5 * pixel}V${y}h${lengthM / unitM}v${-5 * pixel}`, class: "scale" });
  const style = `font-size: ${13 * pixel}px; stroke-width: ${3 * pixel}px`;
  appendShape(svg, "text", { x: x + 6 * pixel, y: y - 6 * pixel, style, class: "label" }, `${lengthM} m`);
}

function appendPlanControl(form, type, label, isChecked, onChange) {
  const element = appendElement(form, "label");
  const input = Object.assign(appendElement(element, "input"), { type, name: type, checked: isChecked });
  element.append(` ${label}`);
  form.addEventListener("change", () => onChange(input.checked));
  onChange(isChecked);
}

function showPlan(section, { images, markers, unit_m: unitM }) {
  const form = appendElement(section, "form");
  // A point that is left out may be anywhere.
  const extent = markers.filter(({ role }) => role !== "unmeasured" && role !== "outlier").map(({ position }) => position);
  if (images) extent.push([0, 0], [images.width, images.height]);
  if (extent.length === 0) return;
  const [x, y, width, height] = computeBounds(extent);
  const pixel = Math.max(width / 1000, height / 640) || 1;
  const viewBox = [x + width / 2 - 550 * pixel, y - 30 * pixel, 1100 * pixel, height + 70 * pixel];
  const svg = appendShape(section, "svg", { viewBox: viewBox.join(" "), class: "plan", role: "img" });
  const setVisible = (element) => (isVisible) => { element.style.display = isVisible ? "" : "none"; };
  const roles = Object.keys(markerRoles).filter((role) => markers.some((marker) => marker.role === role));
  appendLegend(section, roles.map((role) => [markerRoles[role].label, markerRoles[role].color]));
  if (images) {
    const size = { width: images.width, height: images.height };
    const map = appendShape(svg, "image", { ...size, href: `data:image/jpeg;base64,${images.map}` });
    const overlap = appendShape(svg, "image", { ...size, href: `data:image/png;base64,${images.overlap}` });
    const legend = appendLegend(section, images.overlap_legend.map(([label, color]) => [`${label} photos`, color]));
    appendPlanControl(form, "radio", images.is_orthophoto ? "Orthophoto" : "Relief", true, setVisible(map));
    appendPlanControl(form, "radio", "Overlap", false, (isChecked) => {
      for (const element of [overlap, legend]) setVisible(element)(isChecked);
    });
  }
  let caption = "North is up. Point at a marker for its name and residual.";
  for (const [label, isCamera, fittedRoles, target] of [
    ["Cameras", true, ["camera"], "its GPS fix"], ["Points", false, ["control", "check"], "its listed coordinates"]]) {
    const members = markers.filter((marker) => isCameraMarker(marker) === isCamera);
    if (members.length === 0) continue;
    const exaggeration = selectExaggeration(members, fittedRoles, 25 * pixel);
    const layer = appendShape(svg, "g", { class: "markers" });
    for (const marker of members) drawMarker(layer, marker, pixel, exaggeration || 1);
    appendPlanControl(form, "checkbox", label, true, setVisible(layer));
    if (exaggeration === 0) continue;
    caption += ` A line leads from each ${isCamera ? "camera" : "point"} towards ${target}` +
      (exaggeration > 1 ? `, enlarged ${formatCount(exaggeration)} times.` : ".");
  }
  drawScaleBar(svg, viewBox[0] + 20 * pixel, viewBox[1] + viewBox[3] - 14 * pixel, pixel, unitM);
  appendElement(section, "p", caption, "caption");
}

function listMapFacts(maps, georeference) {
  const facts = [];
  if (maps) facts.push(["Coordinate system", maps.crs.startsWith("EPSG:") ? `${maps.crs_name} (${maps.crs})` : maps.crs]);
  if (maps?.width > 0) {
    const area = maps.covered_area_m2;
    facts.push(["Ground sample distance", formatLength(maps.ground_sample_distance_m)],
      ["Rasters", `${formatCount(maps.width)} × ${formatCount(maps.height)} cells of ${formatLength(maps.resolution_m)}`],
      ["Covered area", area < 1e4 ? `${formatCount(Math.round(area))} m²` : `${(area / 1e4).toFixed(2)} ha`],
      ["Heights", `${maps.min_height_m.toFixed(1)} m to ${maps.max_height_m.toFixed(1)} m`],
      ["Median overlap", `${maps.median_overlap} photos`]);
  }
  if (georeference) {
    const sources = { none: "nothing", gps: "GPS", control_points: "control points", known_distance: "a known distance" };
    facts.push([georeference.origin ? "Georeferenced by" : "Scaled by", sources[georeference.source]]);
    const { latitude, longitude, height } = georeference.origin ?? {};
    if (georeference.origin) facts.push(["Origin", `${latitude.toFixed(7)}°, ${longitude.toFixed(7)}°, ${height.toFixed(2)} m`]);
    if (georeference.rejected_gps_count > 0) facts.push(["GPS fixes left out", formatCount(georeference.rejected_gps_count)]);
  }
  return facts;
}

function showResidualTables(parent, stage) {
  const formatMeters = (meters) => meters.toFixed(3);
  appendTable(parent, "Residuals in meters", ["", "Count", "Median", "Horizontal RMS", "Vertical RMS"],
    [["GPS", stage.gps], ["Control points", stage.control], ["Check points", stage.check]]
      .filter(([, { count }]) => count > 0)
      .map(([label, s]) => [label, formatCount(s.count), ...[s.median_m, s.horizontal_rms_m, s.vertical_rms_m].map(formatMeters)]));
  appendTable(parent, "Wrong marks, which are left out", ["Point", "Image", "Line", "Error in pixels"],
    stage.rejected_marks.map((mark) => [mark.point_name, mark.image_name, mark.line_number,
      mark.error_px > 0 ? mark.error_px.toFixed(1) : "not in view"]), stage.rejected_mark_count).classList.add("wrong");
  const points = appendTable(parent, "Points: estimated minus listed, in meters",
    ["Name", "Role", "East", "North", "Up", "Marks", "RMS in pixels"],
    stage.points.map(({ name, role, residual, mark_count, rms_px }) => (role === "unmeasured" ? [name, role]
      : [name, role, ...residual.map(formatMeters), mark_count, rms_px.toFixed(2)])), stage.point_count);
  stage.points.forEach(({ role }, i) => points.rows[i + 1].classList.toggle("wrong", role === "outlier"));
  appendTable(parent, "Known distances, in meters", ["From", "To", "Distance", "Residual"],
    stage.distances.map((d) => [d.first_name, d.second_name, formatMeters(d.distance_m), formatMeters(d.residual_m)]));
}

function showFlight({ map_export: maps, georeference }, plan) {
  const section = insertSection("flight", maps ? "Maps" : "Georeferencing");
  if (plan) showPlan(section, plan);
  const row = appendElement(section, "div", "", "row");
  appendTable(row, "Survey", [], listMapFacts(maps, georeference));
  if (georeference) showResidualTables(row, georeference);
}
