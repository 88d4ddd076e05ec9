// The view of a run, or of two: what is selected, and the keys and clicks that change that.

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
  const line = (app.selected = lineAt(remembered().get("step")) ?? firstOfInterest());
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

function culpritsOf(run) {
  const result = run.rows.at(-1);
  if (!("error" in result))
    return run.rows.filter((row) => row.parent && ["waiting", "unfinished"].includes(row.status));
  const { effect, node } = valueAt(result.error);
  const at = (address) => run.rows.findLast((row) => row.address === address);
  const blamed = run.rows.filter((row) => row.error === result.error);
  return [at(effect) ?? blamed.find((row) => row.address === node) ?? blamed[0]];
}

function runHeading(side) {
  const run = data.runs[side];
  const count = (test) => run.rows.filter(test).length;
  const [retries, reused] = [count((row) => row.type === "retry"), count((row) => row.source === "reused")];
  const caught = run.rows.filter((row) => row.caught);
  return el(
    "div.run",
    data.pairs && el("span.letter", LETTERS[side]),
    el("h1", run.name ?? "run", el("code", run.id)),
    pill(run.status),
    caught.length > 0 &&
      button(
        "pill.failed",
        () => selectNext((line) => line.rows.some((row) => caught.includes(row)), 1, timeline.onSelect),
        `${counted(caught.length, "failure")} caught`,
      ),
    retries > 0 && pill("retry", retries === 1 ? "1 retry" : `${retries.toLocaleString("en")} retries`),
    facts(
      duration(run.rows.at(-1).end),
      counted(
        count((row) => row.type === "effect"),
        "effect",
      ),
      reused > 0 && `${reused} reused`,
      tokens(run.tokens),
      dollars(run.cost),
    ),
    relativesOf(run),
  );
}

function alertFor(tone, row, lead, text) {
  return button(`alert.${tone}`, () => selectRow(row), el("strong", lead), el("span", text));
}

function alertsOf(run) {
  const [result, culprits] = [run.rows.at(-1), culpritsOf(run)];
  if ("error" in result) {
    const { node, type, message } = valueAt(result.error);
    const lead = run.status === "failed" ? "Failed" : "Cancelled";
    const text = `${["EffectError", "Cancelled"].includes(type) ? "" : `${type}: `}${message.slice(0, 400)}`;
    return [alertFor(run.status, culprits[0], node ? `${lead} at ${node}` : lead, text)];
  }
  if (run.status === "queued") return [alertFor("queued", result, "Queued", "No worker has taken it yet.")];
  const alerts = culprits.slice(0, 3).map((row) => {
    const { question } = valueAt(row.request);
    const text = typeof question === "string" ? question.slice(0, 400) : `${row.title}: ${row.summary}`;
    const lead =
      row.status === "waiting"
        ? row.kind === "Sleep"
          ? "Sleeping"
          : "Waiting"
        : run.status === "running"
          ? "Under way"
          : "In doubt";
    return alertFor("waiting", row, `${lead} at ${run.rows[row.parent].address}`, text);
  });
  if (culprits.length > 3) alerts.push(alertFor("waiting", culprits[3], `And ${culprits.length - 3} more`, ""));
  if (run.status === "interrupted")
    alerts.push(alertFor("waiting", result, "Unfinished", "This is as far as the recording goes."));
  if (run.note) alerts.push(alertFor("waiting", result, "A worker says", run.note));
  return alerts;
}

function comparisonAlert() {
  const differing = app.lines.filter(isNotable);
  if (differing.length === 0) return el("div.alert.done", el("strong", "The runs did the same."));
  const row = firstDifference().rows.find(Boolean);
  const where = row.type === "input" || row.type === "result" ? `in the ${row.type}` : `at ${row.address}`;
  return alertFor(
    "differs",
    row,
    `First difference ${where}`,
    `${differing.length} of ${counted(app.lines.length, "step")} differ`,
  );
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

/** Go to the next line that passes `test`, forwards or backwards, and round the end. */
function selectNext(test, direction = 1, go = choose) {
  const { lines } = timeline;
  const at = lines.indexOf(app.selected);
  const after = direction > 0 ? [...lines.slice(at + 1), ...lines] : [...lines, ...lines.slice(0, at)].reverse();
  const line = after.find(test);
  if (line) go(line);
}

function step(by) {
  const { lines } = timeline;
  if (lines.length) choose(lines[Math.max(0, Math.min(lines.length - 1, lines.indexOf(app.selected) + by))]);
}

function searchFor(query) {
  search(query);
  remember({ step: app.selected.rows.find(Boolean).address, search: app.needle });
}

const KEYS = {
  ArrowDown: () => step(1),
  ArrowUp: () => step(-1),
  j: () => step(1),
  k: () => step(-1),
  Home: () => step(-Infinity),
  End: () => step(Infinity),
  n: () => selectNext(isNotable),
  p: () => selectNext(isNotable, -1),
  d: () => stepDifference(1),
  D: () => stepDifference(-1),
  c: () => [...byId("details").querySelectorAll(".copy")].at(-1)?.click(),
  "/": () => byId("search").select(),
  Escape: () => searchFor((byId("search").value = "")),
};
const SEARCH_KEYS = {
  ArrowDown: KEYS.ArrowDown,
  ArrowUp: KEYS.ArrowUp,
  Enter: (event) => selectNext(() => true, event.shiftKey ? -1 : 1),
  Escape: () => (KEYS.Escape(), byId("rows").focus()),
};

const SCROLLING_KEYS = ["ArrowDown", "ArrowUp", "Home", "End"];

/** What a key does in the view of a run. In a pane other than the list, the browser scrolls with the arrows. */
function actionOf({ key, target }) {
  if (target === byId("search")) return SEARCH_KEYS[key];
  return SCROLLING_KEYS.includes(key) && target.closest?.("#details, #graph") ? null : KEYS[key];
}

byId("search").addEventListener("input", (event) => searchFor(event.target.value));
new MutationObserver(markText).observe(byId("details"), { childList: true, subtree: true });
byId("graph").addEventListener("click", (event) => {
  const place = event.target.closest("[data-place]")?.dataset.place;
  if (place) selectNext(({ rows: [row] }) => row.place === place, 1, timeline.onSelect);
});
