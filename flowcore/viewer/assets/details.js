// All about the selected row.

const EFFECTS_AT_ONCE = 10;

/** A part with a heading. Its `name` pairs it with the same part of the other run. */
function part(name, [heading, ...content]) {
  const element = el("section.part", el("h3", heading), content);
  element.dataset.part = name;
  return element;
}

function detailsOf(run, row) {
  if (row.type === "input" || row.type === "result") return [head(row, runFacts(run, row)), runParts(run, row)];
  const step = row.parent ? run.rows[row.parent] : row;
  const effects = row.parent ? [row] : run.rows.filter((other) => run.rows[other.parent] === row);
  const alone = effects.length === 1 ? effects[0] : {};
  const timing = row.end > row.start && duration(row.end - row.start);
  const notes = [
    timing,
    `at ${duration(row.start)}`,
    tokens(row.tokens),
    alone.model,
    alone.source,
    alone.unsafe && "unsafe",
  ];
  const ownError = !row.parent && !effects.some((effect) => repeatsError(row, effect));
  return [
    head(row, notes),
    ownError && errorBox(row),
    row.type !== "node" && !row.parent && el("p", row.summary),
    effects.length === 1
      ? effectParts(run, alone, 0)
      : paged("div", effects, (effect, i) => effectCard(run, effect, i), EFFECTS_AT_ONCE),
    stepParts(run, step, row),
    row.at && forkBox(run, row),
  ];
}

function repeatsError(step, effect) {
  return "error" in step && valueAt(step.error).effect === effect.address;
}

function head(row, notes) {
  const address = !row.address.startsWith(":") && row.address !== row.title && el("code.address", row.address);
  return el("div.head", el("h2", el("span", row.title), pill(row.status), address), facts(...notes));
}

function effectCard(run, effect, index) {
  const took = effect.end > effect.start && duration(effect.end - effect.start);
  const title = el("h4", effect.title, effect.status !== "done" && pill(effect.status));
  title.append(facts(took, tokens(effect.tokens), effect.model, effect.source, effect.unsafe && "unsafe"));
  return el("div.card", title, effectParts(run, effect, index));
}

function effectParts(run, effect, index) {
  if (effect.type === "retry") return el("p", effect.summary);
  return [
    errorBox(effect),
    (effect.status === "waiting" || effect.status === "unfinished") && waitingBox(effect),
    part(`request-${index}`, requestContent(effect.kind, valueAt(effect.request))),
    "reply" in effect && part(`reply-${index}`, replyContent(effect.kind, valueAt(effect.reply))),
  ];
}

function errorBox(row) {
  if (!("error" in row)) return null;
  const error = valueAt(row.error);
  const cancelled = error.kind === "cancelled" || error.type === "Cancelled";
  return el(
    `div.callout.${cancelled ? "cancelled" : "failed"}`,
    el("strong", error.type === "EffectError" ? error.kind : error.type),
    facts(
      error.transient && "transient",
      error.in_doubt && "in doubt: it may have happened",
      error.retry_after !== null && `retry after ${duration(error.retry_after)}`,
    ),
    prose(error.message, "div.text"),
    error.partial && turn("assistant", error.partial, [], "cut short"),
  );
}

function waitingBox(effect) {
  const id = effect.pending && el("div", "Answer it by the id ", el("code", effect.pending), " with flowcore resume.");
  return el("div.callout.waiting", el("strong", effect.summary), id);
}

function stepParts(run, step, selected) {
  if ("error" in step) return part("state", ["Last state of the run", stateTree(valueAt(run.rows.at(-1).state))]);
  if (!step.finished) return null;
  const whose = step === selected ? "" : ` ${step.title}`;
  const write = ([name, verb, number]) => {
    if (verb === "goto") return field("go to", el("span.text", name));
    return field(verb === "send" ? `send to ${name}` : `${name} ${verb}`, tree(valueAt(number), 1));
  };
  const patch = step.patch ? paged("div.tree", step.patch, write) : el("p.quiet", "It wrote nothing.");
  const undone = step.status === "undone" && el("p.quiet", "A later failure took this back.");
  const written = new Set(step.patch?.map(([name]) => name));
  return [
    part("patch", [`Patch${whose && ` of${whose}`}`, undone, patch]),
    part("state", [`State after${whose}`, stateTree(stateAfter(run, [step.address]), written)]),
  ];
}

function stateTree(state, written = new Set(), open = 0) {
  return paged("div.tree.state", Object.entries(state), ([name, value]) => {
    const element = field(name, tree(value, open));
    element.classList.toggle("written", written.has(name));
    return element;
  });
}

function runFacts(run, row) {
  if (row.type === "result") return [duration(row.end), tokens(run.tokens)];
  const began = new Date(run.time * 1000).toLocaleString();
  return [began, run.thread && `thread ${run.thread}`, run.forkedFrom && `fork of ${run.forkedFrom}`];
}

function runParts(run, row) {
  const models = row.models?.map(([model, ...usage]) => field(model, el("span.literal", tokens(usage))));
  return [
    errorBox(row),
    row.status === "interrupted" &&
      el("div.callout.waiting", "The recording stops here: the run is still going, or its process died."),
    part("state", [row.type === "input" ? "State" : "Last state", stateTree(valueAt(row.state), new Set(), 1)]),
    "meta" in row && part("meta", ["Meta", tree(valueAt(row.meta))]),
    models && part("usage", ["Usage", el("div.tree", models)]),
  ];
}

function forkBox(run, row) {
  const command = `${run.fork.before} ${row.at}${run.fork.after}`;
  const code = el("code.command", command);
  const copy = button(
    "copy",
    async () => {
      copy.textContent = (await copied(command, code)) ? "Copied" : "Selected";
      setTimeout(() => (copy.textContent = "Copy"), 1500);
    },
    "Copy",
  );
  return el("div.fork", el("div.label", el("strong", "Fork from here. "), run.fork.hint), code, copy);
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

function changesBox(pair) {
  const [a, b] = pair.rows;
  if (a === null || b === null) return el("div.changes", el("strong", `Only run ${a === null ? "B" : "A"} came here.`));
  if (!pair.differs) return el("div.changes.same", "The same in both runs.");
  const places = pair.changes.map(([place]) => el("code", place));
  return el("div.changes", el("strong", places.length ? "Differs in" : "It went differently."), places);
}
