// What stands above a run's panes: its name and totals, and the alerts that lead to what matters in it.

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
  if (run.status === "queued") return [alertFor("queued", result, "Queued", run.note ?? "No worker has taken it yet.")];
  const alerts = culprits.slice(0, 3).map((row) => {
    const { question } = valueAt(row.request);
    const text = typeof question === "string" ? question.slice(0, 400) : `${row.title}: ${row.summary}`;
    const unfinished = run.status === "running" ? "Under way" : "In doubt";
    const lead = row.kind === "Sleep" ? "Sleeping" : row.status === "waiting" ? "Waiting" : unfinished;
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
