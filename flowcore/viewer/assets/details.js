// All about the selected row. Its values are first gathered by name, so that they pair up with the other run's.

const EFFECTS_AT_ONCE = 10;

function effectsOf(run, row) {
  return row.parent ? [row] : run.rows.filter((other) => run.rows[other.parent] === row);
}

/** The name of one of an effect's values. Beside its node's others, it has the effect's address within the node. */
function nameOf(what, run, effect, selected) {
  if (effect === selected) return what;
  const own = effect.address.slice(run.rows[effect.parent].address.length + 1);
  const isEarlier = effect.source === "before the resume" || effect.superseded;
  return `${isEarlier ? own : own.replace(/attempt:[^/]*\//g, "")}${isEarlier ? " (earlier)" : ""} ${what}`;
}

/** Each value that the details of `row` show, by its name. */
function valuesOf(run, row) {
  const values = Object.create(null);
  const addError = (name, number) => {
    const { type, kind, message } = valueAt(number);
    const lead = `${type === "EffectError" ? kind : type}: `;
    values[name] = message.startsWith(lead) ? message : lead + message;
  };
  const [step, effects] = [run.rows[row.parent] ?? row, effectsOf(run, row)];
  if (!row.parent && "error" in row && !effects.some((effect) => effect.address === valueAt(row.error).effect))
    addError("error", row.error);
  for (const effect of effects) {
    if ("error" in effect) addError(nameOf("error", run, effect, row), effect.error);
    for (const what of effect.type === "retry" ? [] : ["request", "reply"])
      if (what in effect) values[nameOf(what, run, effect, row)] = valueAt(effect[what]);
  }
  if ("state" in row) values.state = valueAt(row.state);
  else if (step.finished) Object.assign(values, { patch: patchOf(step), state: stateAfter(run, [step.address]) });
  else if (step.received) values.received = stateReceived(run, step.received);
  return values;
}

/** A patch as an object, whose keys read as "answer =", "hits +=" and "go to". */
function patchOf(step) {
  const [patch, times] = [Object.create(null), new Map()];
  for (const [name, verb, number] of step.patch ?? []) {
    const key = { goto: "go to", send: `send to ${name}` }[verb] ?? `${name} ${verb}`;
    times.set(key, (times.get(key) ?? 0) + 1);
    patch[times.get(key) > 1 ? `${key} (${times.get(key)})` : key] = verb === "goto" ? name : valueAt(number);
  }
  return patch;
}

function part(name, [heading, ...content]) {
  const element = el("section.part", el("h3", heading), content);
  element.dataset.part = name;
  return element;
}

/** `at` is the spot of all that `valuesOf` gave. */
function detailsOf(run, row, at) {
  if (row.type === "input" || row.type === "result") return [head(row, runFacts(run, row)), runParts(run, row, at)];
  const [step, effects] = [run.rows[row.parent] ?? row, effectsOf(run, row)];
  const alone = effects.length === 1 ? effects[0] : {};
  const timing = row.end > row.start && duration(row.end - row.start);
  const notes = [
    timing,
    `at ${duration(row.start)}`,
    tokens(row.tokens),
    dollars(row.cost),
    alone.model,
    alone.source,
    alone.unsafe && "unsafe",
  ];
  const shown = effects.map((effect, index) => effectSpots(run, effect, row, at, index));
  return [
    head(row, notes),
    !row.parent && errorBox(row, at.get("error"), row.trace),
    "earlierError" in row && earlierErrorBox(row),
    row.type !== "node" && !row.parent && !("error" in row) && el("p", row.summary),
    effects.length === 1
      ? effectParts(run, shown[0])
      : paged("div", shown, (one) => effectCard(run, one), EFFECTS_AT_ONCE),
    stepParts(run, step, row, at),
    row.at && forkBox(run, row),
  ];
}

function effectSpots(run, effect, selected, at, index) {
  const spots = ["error", "request", "reply"].map((what) => at.get(nameOf(what, run, effect, selected)));
  return {
    effect,
    index,
    spots,
    isWanted: spots.some((one) => one.isWanted),
    hasFocus: spots.some((one) => one.hasFocus),
  };
}

function head(row, notes) {
  const address = !row.address.startsWith(":") && row.address !== row.title && el("code.address", row.address);
  return el("div.head", el("h2", el("span", row.title), pill(row.status), address), facts(...notes));
}

function effectCard(run, shown) {
  const { effect } = shown;
  const took = effect.end > effect.start && duration(effect.end - effect.start);
  const title = el("h4", effect.title, effect.status !== "done" && pill(effect.status));
  title.append(
    facts(took, tokens(effect.tokens), dollars(effect.cost), effect.model, effect.source, effect.unsafe && "unsafe"),
  );
  return el("div.card", title, effectParts(run, shown));
}

function effectParts(run, { effect, index, spots: [error, request, reply] }) {
  if (effect.type === "retry") return [errorBox(effect, error, effect.trace), el("p", effect.summary)];
  const [step, ask] = [run.rows[effect.parent], run.asks.find((ask) => ask.address === effect.address)];
  const isOpen = !("error" in effect) && effect.status !== "done";
  const endedItsNode = "error" in step && valueAt(step.error).effect === effect.address;
  const asked = part(`request-${index}`, requestContent(effect.kind, request));
  return [
    errorBox(effect, error, endedItsNode && step.trace),
    isOpen && (ask ? askBox(ask) : el(`div.callout.${effect.status}`, el("strong", effect.summary))),
    !(ask?.kind === "question" && !request.isWanted) && asked,
    "reply" in effect && part(`reply-${index}`, replyContent(effect.kind, reply)),
  ];
}

/** `at` has the error's type and message, if they are to be shown here. */
function errorBox(row, at, trace) {
  if (at.value === undefined) return null;
  const error = valueAt(row.error);
  const cancelled = error.kind === "cancelled" || error.type === "Cancelled";
  return el(
    `div.callout.${cancelled ? "cancelled" : "failed"}`,
    prose(at, "div.text.error"),
    facts(
      row.caught && (row.type === "refusal" ? "the model was told" : "the run went on"),
      error.transient && "transient",
      error.in_doubt && "in doubt: it may have happened",
      error.retry_after !== null && `retry after ${duration(error.retry_after)}`,
    ),
    traceOf(trace),
    error.partial && cutShortBubble(error.partial),
  );
}

function traceOf(lines) {
  return (
    lines &&
    el(
      "div.trace",
      lines.map((line) => el("code", line)),
    )
  );
}

function earlierErrorBox(row) {
  const { type, message } = valueAt(row.earlierError);
  const said = prose(Spot.alone(`${type}: ${message}`), "div.text");
  return el("div.callout.cancelled", el("strong", "It failed before the resume."), said, traceOf(row.trace));
}

function stepParts(run, step, selected, at) {
  const whose = step === selected ? "" : ` ${step.title}`;
  if (step.received && !step.finished)
    return part("state", [`State that${whose || " it"} received`, stateTree(at.get("received"))]);
  if (!step.finished)
    return "error" in step && el("p.quiet", "This recording does not say what state the node received.");
  const patch = step.patch ? fields(at.get("patch").items, 1) : el("p.quiet", "It wrote nothing.");
  const undone = step.status === "undone" && el("p.quiet", "A later failure took this back.");
  const written = new Set(step.patch?.map(([name]) => name));
  return [
    part("patch", [`Patch${whose && ` of${whose}`}`, undone, at.get("patch").mark(patch)]),
    part("state", [`State after${whose}`, stateTree(at.get("state"), written)]),
  ];
}

function stateTree(at, written = new Set(), open = 0) {
  const draw = (item) => {
    const element = field(item.path.at(-1), tree(item, open));
    element.classList.toggle("written", written.has(item.path.at(-1)));
    return element;
  };
  return at.mark(paged("div.tree.state", at.items, draw));
}

function runFacts(run, row) {
  if (row.type === "result") return [duration(row.end), tokens(run.tokens), dollars(run.cost)];
  return [moment(run.time), run.thread && `thread ${run.thread}`, run.forkedFrom && `fork of ${run.forkedFrom}`];
}

function runParts(run, row, at) {
  const models = row.models?.map(([model, ...usage]) => field(model, el("span.literal", tokens(usage))));
  return [
    errorBox(row, at.get("error"), row.trace),
    row.type === "result" && writingBubbles(run.writing),
    row.status === "interrupted" &&
      el("div.callout.waiting", "The recording stops here: the run is still going, or its process died."),
    part("state", [row.type === "input" ? "State" : "Last state", stateTree(at.get("state"), new Set(), 1)]),
    "meta" in row && part("meta", ["Meta", tree(Spot.alone(valueAt(row.meta)))]),
    models && part("usage", ["Usage", el("div.tree", models)]),
  ];
}

function forkBox(run, row) {
  const label = el("div.label", el("strong", "Fork from here. "), withOptions(run.fork.hint));
  return el(
    "div.fork",
    label,
    commandLine(() => `${run.fork.before} ${row.at}${run.fork.after}`),
  );
}

/** A command, and the button that copies it. */
function commandLine(command) {
  const code = el("code.command", withOptions(command()));
  const copy = async () => {
    copier.textContent = (await copied(command(), code)) ? "Copied" : "Selected";
    setTimeout(() => (copier.textContent = "Copy"), 1500);
  };
  const copier = button("copy", copy, "Copy");
  return [code, copier];
}

/** Where the clipboard is closed to the page, the command is selected for the user to copy. */
async function copied(text, element) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    getSelection().selectAllChildren(element);
    return document.execCommand("copy");
  }
}

/** How two runs differ at a step: the number of `paths`, and a button for each field that has some. */
function changesBox(pair, paths, goTo) {
  const [a, b] = pair.rows;
  if (a === null || b === null) return el("div.changes", el("strong", `Only run ${a === null ? "B" : "A"} came here.`));
  if (paths.length === 0 && !pair.differs) return el("div.changes.same", "The same in both runs.");
  if (paths.length === 0) {
    const unseen = pair.changes.map(([place, , now]) => el("code", `${place}: ${now}`));
    return el("div.changes", el("strong", "It went differently."), unseen);
  }
  const chip = (group) => {
    const [name, ...path] = group.length > 1 ? group[0].slice(0, 2) : group[0];
    const text = `${name} ${pathText(path.map((key) => (name === "patch" && key.replace?.(/ \+?=$/, "")) || key))}`;
    const element = button(
      "place",
      () => goTo(group[0]),
      text.trim(),
      group.length > 1 && ` (${group.length.toLocaleString("en")})`,
    );
    element.ariaPressed = String(group.includes(app.focus));
    return element;
  };
  const groups = [
    ...Map.groupBy(paths, (path) => JSON.stringify(path.slice(0, 2).filter((key) => key !== +key))).values(),
  ];
  const position = paths.indexOf(app.focus) + 1;
  const stepper = (by, sign, title) =>
    Object.assign(
      button("place", () => stepDifference(by), sign),
      { title, ariaLabel: title },
    );
  return el(
    "div.changes",
    el("strong", counted(paths.length, "difference")),
    !pair.differs && el("span.quiet", "all from other steps"),
    paths.length > 1 &&
      el(
        "span.stepper",
        stepper(-1, "‹", "Previous difference (D)"),
        el("span.quiet", position ? position.toLocaleString("en") : "–"),
        stepper(1, "›", "Next difference (d)"),
      ),
    paged("div.places", groups, chip),
  );
}
