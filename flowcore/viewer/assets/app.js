// What is in view and what is selected, and the keys and clicks that change that.

const byId = (id) => document.getElementById(id);
const LETTERS = ["A", "B"];
const TROUBLE = ["failed", "waiting", "unfinished"];

const app = { sides: [], lines: [], selected: null, needle: "" };
const timeline = new Timeline(select);

/** Show one run, or two side by side: `sides` are their numbers. */
function show(sides) {
  const [runs, paired, earlier] = [sides.map((side) => data.runs[side]), sides.length > 1, app.selected];
  app.sides = sides;
  app.length = Math.max(...runs.map((run) => run.rows.at(-1).end));
  app.lines = paired
    ? data.pairs.map((pair) => ({ pair, rows: pair.rows.map((number, side) => runs[side].rows[number] ?? null) }))
    : runs[0].rows.map((row) => ({ rows: [row] }));
  document.body.classList.toggle("paired", paired);
  byId("runs").replaceChildren(...sides.map(runHeading));
  byId("alerts").replaceChildren(...(paired ? [comparisonAlert()] : alertsOf(runs[0])));
  byId("lanes").replaceChildren(...runs.map((run) => drawLanes(run, app.length, selectRow)));
  byId("notable").textContent = paired ? "difference" : "problem";
  [...byId("graph").children].forEach((graph, side) => graph.classList.toggle("away", side !== sides[0]));
  for (const view of byId("views").children) view.ariaPressed = String(view.value === String(sides));
  app.selected =
    app.lines.find((line) => line.rows.some((row) => row && earlier?.rows.includes(row))) ?? firstOfInterest();
  search(byId("search").value);
}

/** The first difference; or the failure or the question that ended the run; or else the last word of a model. */
function firstOfInterest() {
  if (app.sides.length > 1) return firstDifference() ?? app.lines[0];
  const [culprit] = culpritsOf(data.runs[app.sides[0]]);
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
  return pair ? pair.differs : TROUBLE.includes(row.status) || row.type === "retry";
}

function culpritsOf(run) {
  const result = run.rows.at(-1);
  if (!("error" in result))
    return run.rows.filter((row) => row.parent && ["waiting", "unfinished"].includes(row.status));
  const { effect, node } = valueAt(result.error);
  const at = (address) => run.rows.findLast((row) => row.address === address);
  return [at(effect) ?? at(node) ?? result];
}

function runHeading(side) {
  const run = data.runs[side];
  const count = (test) => run.rows.filter(test).length;
  const [retries, reused] = [count((row) => row.type === "retry"), count((row) => row.source === "reused")];
  return el(
    "div.run",
    data.pairs && el("span.letter", LETTERS[side]),
    el("h1", run.name ?? "run", el("code", run.id)),
    pill(run.status),
    retries > 0 && pill("retry", retries === 1 ? "1 retry" : `${retries.toLocaleString("en")} retries`),
    facts(
      duration(run.rows.at(-1).end),
      counted(
        count((row) => row.type === "effect"),
        "effect",
      ),
      reused > 0 && `${reused} reused`,
      tokens(run.tokens),
    ),
  );
}

function alertFor(tone, row, lead, text) {
  return button(`alert.${tone}`, () => selectRow(row), el("strong", lead), el("span", text));
}

function alertsOf(run) {
  const [result, culprits] = [run.rows.at(-1), culpritsOf(run)];
  if ("error" in result) {
    const { node, message } = valueAt(result.error);
    const lead = run.status === "failed" ? "Failed" : "Cancelled";
    return [alertFor(run.status, culprits[0], node ? `${lead} at ${node}` : lead, message.slice(0, 400))];
  }
  const alerts = culprits.slice(0, 3).map((row) => {
    const { question } = valueAt(row.request);
    const text = typeof question === "string" ? question.slice(0, 400) : `${row.title}: ${row.summary}`;
    return alertFor("waiting", row, `Waiting at ${run.rows[row.parent].address}`, text);
  });
  if (culprits.length > 3) alerts.push(alertFor("waiting", culprits[3], `And ${culprits.length - 3} more`, ""));
  if (run.status === "interrupted")
    alerts.push(alertFor("waiting", result, "Unfinished", "This is as far as the recording goes."));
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
  const holds = app.needle && entriesHolding(app.needle);
  const matches = (row) => {
    const values = [row.request, row.reply, row.error, row.state, ...(row.patch ?? []).map((write) => write[2])];
    const words = [
      row.title,
      row.address,
      row.status,
      row.summary,
      row.model,
      ...(row.patch ?? []).map((write) => write[0]),
    ];
    return values.some((number) => holds[number]) || words.some((word) => word?.toLowerCase().includes(app.needle));
  };
  const found = app.needle ? app.lines.filter((line) => line.rows.some((row) => row && matches(row))) : app.lines;
  const all = counted(app.lines.length, "step");
  byId("count").textContent = app.needle ? `${found.length.toLocaleString("en")} of ${all} match` : all;
  timeline.show(app.needle ? withTheirNodes(found) : found, app.length);
  select(found.includes(app.selected) ? app.selected : (found[0] ?? app.selected));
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
  select(line);
}

function select(line) {
  app.selected = line;
  timeline.select(line);
  const sides = line.rows.map((row, i) =>
    el(
      "div.side",
      line.pair && el("span.letter", LETTERS[i]),
      row ? detailsOf(data.runs[app.sides[i]], row) : el("p.quiet", "Not reached."),
    ),
  );
  byId("details").replaceChildren(...(line.pair ? [changesBox(line.pair)] : []), el("div.sides", sides));
  byId("details").scrollTop = 0;
  markText();
  if (!line.pair) pointAt(placeOf(line.rows[0]));
}

function markText() {
  markFound(byId("details"), app.needle);
  markChanged(...(app.selected.pair ? byId("details").querySelectorAll(".side") : []));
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
function selectNext(test, direction = 1) {
  const { lines } = timeline;
  const at = lines.indexOf(app.selected);
  const after = direction > 0 ? [...lines.slice(at + 1), ...lines] : [...lines, ...lines.slice(0, at)].reverse();
  const line = after.find(test);
  if (line) select(line);
}

function step(by) {
  const { lines } = timeline;
  if (lines.length) select(lines[Math.max(0, Math.min(lines.length - 1, lines.indexOf(app.selected) + by))]);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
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
  c: () => [...byId("details").querySelectorAll(".copy")].at(-1)?.click(),
  t: switchTheme,
  "/": () => byId("search").select(),
  Escape: () => search((byId("search").value = "")),
};
const SEARCH_KEYS = {
  ArrowDown: KEYS.ArrowDown,
  ArrowUp: KEYS.ArrowUp,
  Enter: (event) => selectNext(() => true, event.shiftKey ? -1 : 1),
  Escape: () => (KEYS.Escape(), byId("rows").focus()),
};

document.addEventListener("keydown", (event) => {
  const action = (event.target === byId("search") ? SEARCH_KEYS : KEYS)[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  event.preventDefault();
  action(event);
});
byId("search").addEventListener("input", (event) => search(event.target.value));
byId("theme").addEventListener("click", switchTheme);
byId("details").addEventListener("toggle", markText, true);
byId("graph").addEventListener("click", (event) => {
  const place = event.target.closest("[data-place]")?.dataset.place;
  if (place) selectNext(({ rows: [row] }) => row.place === place);
});

if (data.pairs) {
  const view = (label, sides) =>
    Object.assign(
      button("view", () => show(sides), label),
      { value: String(sides) },
    );
  byId("views").append(view("Compare", [0, 1]), view("A", [0]), view("B", [1]));
}
show(data.pairs ? [0, 1] : [0]);
