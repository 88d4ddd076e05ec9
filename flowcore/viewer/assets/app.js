// The view of a run, or of two: which steps are listed, and which is selected.

const LETTERS = ["A", "B"];
const TROUBLE = ["failed", "rejected", "waiting", "unfinished"];

/** `paths` are the differences at the selected step, and `focus` is the one of them that the reader is at. */
const app = { sides: [], lines: [], selected: null, needle: "", paths: [], focus: null };
const timeline = new Timeline((line) => {
  choose(line);
  if (!app.focus && !app.needle && isStacked())
    byId("panes").scrollTop = byId("details").offsetTop - byId("panes").offsetTop;
});

/** Whether the panes lie one under the other, as on a phone. */
function isStacked() {
  return getComputedStyle(byId("panes")).display === "block";
}

/** Show one run, or two side by side: `sides` are their numbers. The step at `address` is selected, if there is one. */
function show(sides, address) {
  const earlier = app.selected;
  layOut(sides);
  app.selected =
    lineAt(address) ??
    app.lines.find((line) => line.rows.some((row) => row && earlier?.rows.includes(row))) ??
    firstOfInterest();
  search(byId("search").value);
}

function layOut(sides) {
  const [runs, paired] = [sides.map((side) => data.runs[side]), sides.length > 1];
  app.sides = sides;
  app.length = Math.max(...runs.map((run) => run.rows.at(-1).end));
  app.lines = paired
    ? data.pairs.map((pair) => ({ pair, rows: pair.rows.map((number, side) => runs[side].rows[number] ?? null) }))
    : runs[0].rows.map((row) => ({ rows: [row] }));
  document.body.className = paired ? "paired" : "";
  byId("runs").replaceChildren(...sides.map(runHeading));
  byId("alerts").replaceChildren(...(paired ? [comparisonAlert()] : alertsOf(runs[0])));
  byId("lanes").replaceChildren(...runs.map((run) => drawLanes(run, app.length, selectRow)));
  byId("notable").textContent = paired ? "difference" : "problem";
  [...byId("graph").children].forEach((graph, side) => graph.classList.toggle("away", side !== sides[0]));
  const view = (label, chosen) => {
    const element = button("view", () => (show(chosen), remember({ show: chosen })), label);
    return Object.assign(element, { ariaPressed: String(String(chosen) === String(sides)) });
  };
  byId("views").replaceChildren(...(data.pairs ? [view("Compare", [0, 1]), view("A", [0]), view("B", [1])] : []));
}

/** Show the same runs with newer data. A reader who chose a step stays there, and otherwise the view follows the run. */
function showAgain() {
  const [before, { scrollTop }] = [app.selected, byId("details")];
  layOut(app.sides);
  const line = (app.selected = lineAt(bookmark.fields.get("step")) ?? firstOfInterest());
  const look = ({ rows }, ...keys) => JSON.stringify(rows.map((row) => keys.map((key) => row?.[key])));
  const has = (...keys) => look(line, ...keys) === look(before, ...keys);
  listMatches();
  if (has("address", "status", "end", "summary") && line.rows.every((row) => row?.status === "done")) {
    timeline.selected = line; // Its details stay as they are, with whatever has been unfolded.
    timeline.draw();
    if (!line.pair) pointAt(placeOf(line.rows[0]));
  } else {
    select(line);
    if (has("address")) byId("details").scrollTop = scrollTop;
  }
}

function lineAt(address) {
  return app.lines.findLast((line) => line.rows.some((row) => row && row.address === address));
}

/** The first difference; or the failure or the question that ended the run; or else the last word of a model. */
function firstOfInterest() {
  if (app.sides.length > 1) return firstDifference() ?? app.lines[0];
  const [culprit] = culpritsOf(data.runs[app.sides[0]]);
  const { status, writing } = data.runs[app.sides[0]];
  if (status === "running") return lineOf(culprit) ?? app.lines.at(writing?.length ? -1 : -2);
  const lastReply = app.lines.findLast(({ rows: [row] }) => row.family === "model" && row.status === "done");
  return lineOf(culprit) ?? lastReply ?? app.lines.at(-1);
}

/** A node is listed before its effects, but if one of them differs, that came before the node's patch did. */
function firstDifference() {
  const addressOf = (line) => line.rows.find(Boolean).address;
  const within = (first, line) => first.rows.every(Boolean) && addressOf(line).startsWith(`${addressOf(first)}/`);
  return app.lines.filter(isNotable).reduce((first, line) => (!first || within(first, line) ? line : first), null);
}

function lineOf(row) {
  return row && app.lines.find((line) => line.rows.includes(row));
}

function isNotable({ pair, rows: [row] }) {
  return pair ? pair.differs : TROUBLE.includes(row.status) || row.caught || row.type === "retry";
}

function search(query) {
  app.needle = query.trim().toLowerCase();
  const found = listMatches();
  select(found.includes(app.selected) ? app.selected : (found[0] ?? app.selected));
}

/** List the steps that the search finds, and give them. */
function listMatches() {
  const holds = app.needle && entriesHolding(app.needle);
  const matches = (row) => {
    const values = [row.request, row.reply, row.error, row.state, ...(row.patch ?? []).map((write) => write[2])];
    const words = [
      row.title,
      row.address,
      row.status,
      row.summary,
      row.model,
      ...(row.trace ?? []),
      ...(row.patch ?? []).map((write) => write[0]),
    ];
    return values.some((number) => holds[number]) || words.some((word) => word?.toLowerCase().includes(app.needle));
  };
  const found = app.needle ? app.lines.filter((line) => line.rows.some((row) => row && matches(row))) : app.lines;
  const all = counted(app.lines.length, "step");
  byId("count").textContent = app.needle ? `${found.length.toLocaleString("en")} of ${all} match` : all;
  timeline.show(app.needle ? withTheirNodes(found) : found, app.length);
  return found;
}

/** An effect that is listed without its node would seem to be of the node above it. */
function withTheirNodes(lines) {
  const andNode = (row, i) => (row ? [row, data.runs[app.sides[i]].rows[row.parent]] : []);
  const kept = new Set(lines.flatMap((line) => line.rows.flatMap(andNode)));
  return app.lines.filter((line) => line.rows.some((row) => kept.has(row)));
}

/** Select a row from outside the list, giving up a search that hides it. */
function selectRow(row) {
  const line = lineOf(row);
  if (!timeline.lines.includes(line)) search((byId("search").value = ""));
  timeline.onSelect(line);
}

/** Select a line at the reader's wish, so that a reload keeps it. */
function choose(line) {
  select(line);
  remember({ step: line.rows.find(Boolean).address, search: app.needle });
}

function select(line) {
  app.selected = line;
  timeline.select(line);
  app.values = line.rows.map((row, i) => row && valuesOf(data.runs[app.sides[i]], row));
  app.paths = line.pair && line.rows.every(Boolean) ? [...differences(...app.values)] : [];
  byId("details").scrollTop = 0;
  drawDetails(app.needle ? null : (app.paths[0] ?? null));
  if (!line.pair) pointAt(placeOf(line.rows[0]));
}

/** Draw the selected step, and bring into view the difference at the path `focus`, or else the search's first match. */
function drawDetails(focus) {
  const [line, pane] = [app.selected, byId("details")];
  app.focus = focus;
  const side = (row, i) => {
    const at = new Spot([], app.values[i], app.values[1 - i] ?? app.values[i]);
    const content = row ? detailsOf(data.runs[app.sides[i]], row, at) : el("p.quiet", "Not reached.");
    return el("div.side", line.pair && el("span.letter", LETTERS[i]), content);
  };
  const back = button("back", () => bringIntoView(byId("rows")), "↑ Steps");
  pane.replaceChildren(
    back,
    line.pair ? changesBox(line.pair, app.paths, drawDetails) : "",
    el("div.sides", line.rows.map(side)),
  );
  const found = markText();
  const focused = [...pane.querySelectorAll(".changed")].filter((one) => one.dataset.path === JSON.stringify(focus));
  for (const element of focused) element.classList.add("focus");
  const match = found.find((range) => range.startContainer.parentElement.closest(".part, .callout")) ?? found[0];
  if (focused.length > 0) bringIntoView(focused.at(-1), changedIn(focused.at(-1))[0]);
  else if (match) bringIntoView(match.startContainer.parentElement, match);
}

function stepDifference(by) {
  const [{ paths }, at] = [app, app.paths.indexOf(app.focus)];
  if (paths.length > 0) drawDetails(paths.at(at === -1 ? Math.min(by, 0) : (at + by) % paths.length));
}

/** Gives the search's matches. */
function markText() {
  const found = foundIn(byId("details"), app.needle);
  const inTurn = Map.groupBy(byId("details").querySelectorAll(".changed"), (element) => element.dataset.path);
  mark("found", found);
  mark(
    "changed",
    [...inTurn.values()]
      .flat()
      .flatMap(changedIn)
      .filter((range) => !range.collapsed),
  );
  return found;
}

function placeOf(row) {
  return (row.parent ? data.runs[app.sides[0]].rows[row.parent] : row).place;
}

function pointAt(place) {
  const pane = byId("graph");
  pane.querySelector(".selected")?.classList.remove("selected");
  const box = place && pane.children[app.sides[0]].querySelector(`[data-place="${CSS.escape(place)}"]`);
  if (!box) return;
  box.classList.add("selected");
  // Not scrollIntoView, which would also scroll a notebook that holds the page.
  const [at, frame] = [box.getBoundingClientRect(), pane.getBoundingClientRect()];
  if (at.top < frame.top || at.bottom > frame.bottom) pane.scrollTop += at.top - frame.top - frame.height / 3;
  if (at.left < frame.left || at.right > frame.right) pane.scrollLeft += at.left - frame.left - frame.width / 3;
}
