// The whole run at a glance: its effects on a time axis, with a lane for each that were under way at once.

const MOST_LANES = 16;
const LANE_HEIGHT = 18;
const LANES_HEIGHT = 90;
const MOST_BARS = 300; // more than this are too thin to read or to hit, and are drawn as one shape for each colour

/** Put each row in the first lane that is free when it starts, or failing that, the one that is free soonest. */
function inLanes(rows) {
  const ends = [];
  return rows
    .toSorted((a, b) => a.start - b.start)
    .map((row) => {
      let lane = ends.findIndex((end) => end <= row.start + 1e-5);
      if (lane === -1) lane = ends.length < MOST_LANES ? ends.length : ends.indexOf(Math.min(...ends));
      ends[lane] = row.end;
      return { row, lane };
    });
}

function drawLanes(run, length, onSelect) {
  const placed = inLanes(run.rows.filter((row) => (row.parent || row.type === "retry") && row.end > row.start));
  const count = placed.reduce((most, { lane }) => Math.max(most, lane + 1), 1);
  const height = Math.min(LANE_HEIGHT, LANES_HEIGHT / count);
  const element = el("div.lanes");
  element.style.height = `${count * height}px`;
  element.hidden = placed.length === 0;
  if (placed.length > MOST_BARS) element.append(silhouette(placed, count, length));
  else element.append(...placed.map(({ row, lane }) => laneBar(run, row, lane, height, length)));
  element.addEventListener("click", (event) => {
    const box = element.getBoundingClientRect();
    const [time, at] = [
      ((event.clientX - box.left) / box.width) * length,
      Math.floor((event.clientY - box.top) / height),
    ];
    const distance = ({ row, lane }) => Math.max(row.start - time, time - row.end, 0) + (lane === at ? 0 : length);
    onSelect(placed.reduce((best, other) => (distance(other) < distance(best) ? other : best)).row);
  });
  return element;
}

function laneBar(run, row, lane, height, length) {
  const name = row.family === "tool" || row.type === "retry" ? row.title : run.rows[row.parent].title;
  const share = (row.end - row.start) / length;
  const bar = el(`span.${toneOf(row)}`, height >= 14 && share > 0.012 * name.length && name);
  bar.title = visible(`${name}, ${duration(row.end - row.start)}`);
  Object.assign(bar.style, {
    left: `${(100 * row.start) / length}%`,
    width: `calc(${100 * share}% - 1px)`,
    top: `${lane * height}px`,
    height: `${height - (height > 8 ? 2 : 1)}px`,
  });
  return bar;
}

function silhouette(placed, count, length) {
  const svgElement = (tag, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    return element;
  };
  const svg = svgElement("svg", { viewBox: `0 0 1000 ${count}`, preserveAspectRatio: "none" });
  const outline = ({ row, lane }) => {
    const width = Math.max(1.5, (1000 * (row.end - row.start)) / length).toFixed(1);
    return `M${((1000 * row.start) / length).toFixed(1)} ${lane}h${width}v.85h-${width}z`;
  };
  const tones = [...Map.groupBy(placed, ({ row }) => toneOf(row))].sort((a, b) => b[1].length - a[1].length);
  for (const [tone, bars] of tones)
    svg.append(svgElement("path", { class: tone, d: [...new Set(bars.map(outline))].join("") }));
  return svg;
}
