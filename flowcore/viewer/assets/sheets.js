// The pages that are not about one run: a journal's runs, a thread, and all that waits for a person.

const STATUSES = ["running", "queued", "sleeping", "paused", "done", "failed", "cancelled", "interrupted"];

function showSheet(isAgain) {
  const sheet = byId("sheet");
  const wasAtEnd = sheet.scrollTop + sheet.clientHeight >= sheet.scrollHeight - 20;
  const [heading, ...content] = { runs: runList, thread: threadSheet, waiting: waitingList, problem }[data.page]();
  const cameFrom = app.sides[0];
  Object.assign(app, { sides: [], selected: null, needle: "", focus: null });
  document.body.className = "sheet";
  byId("runs").replaceChildren(el("div.run", heading));
  for (const id of ["alerts", "views"]) byId(id).replaceChildren();
  sheet.replaceChildren(el(`div.${data.page}-sheet`, content));
  if (!isAgain) sheet.focus({ preventScroll: true });
  if (cameFrom !== undefined) bringIntoView(sheet.querySelectorAll(".exchange")[cameFrom]);
  else if (data.page === "thread" && (!isAgain || wasAtEnd)) sheet.scrollTop = sheet.scrollHeight;
}

function pageLinks(showsRun) {
  if (!data.served)
    return data.page === "thread" && showsRun ? [Object.assign(el("a.tab", "← Thread"), { href: "#" })] : [];
  const tab = (name, page, label) =>
    Object.assign(link("tab", page, {}, label), { ariaCurrent: data.page === name ? "page" : null });
  return [tab("runs", "", "Runs"), tab("waiting", "waiting", "Waiting")];
}

/** The ways from a served run to its thread, its original and its forks. */
function relativesOf(run) {
  if (!data.served) return null;
  const alone = data.pairs && link("relative", "run", { id: run.id }, "open");
  const compare = (a, b) => !data.pairs && [" ", link("relative", "run", { id: a, other: b }, "(compare)")];
  return facts(
    alone,
    threadLink(run.thread),
    run.forkedFrom && [
      "fork of ",
      link("relative", "run", { id: run.forkedFrom }, run.forkedFrom),
      compare(run.forkedFrom, run.id),
    ],
    ...run.forks.slice(0, 2).map((id) => ["forked as ", link("relative", "run", { id }, id), compare(run.id, id)]),
    run.forks.length > 2 && link("relative", "", { forked_from: run.id }, "all forks"),
  );
}

function threadLink(name, label = `thread ${name}`) {
  return name && link("relative", "thread", { name }, label);
}

function failureBox(text) {
  return el("div.callout.failed", el("div.text", text));
}

function problem() {
  return [el("h1", "Nothing to show"), failureBox(data.problem)];
}

function pager(page, query, older, word) {
  const newest = data.olderThan && link("tab", page, query, "Newest");
  return el("div.pager", newest, older && link("tab", page, { ...query, older_than: older }, word));
}

// The list of runs.

let filterForm = null; // It is made once, so that a redrawing loses nothing that was typed.

function runList() {
  const titles = ["Run", "Status", "Flow", "Thread", "Started", "Took", "Tokens", "Cost", ""];
  const isFiltered = Object.values(data.filters).some(Boolean);
  const table = el(
    "table",
    el(
      "thead",
      el(
        "tr",
        titles.map((title) => el("th", title)),
      ),
    ),
    el("tbody", data.list.map(listedRun)),
  );
  return [
    el("h1", "Runs", el("code", data.served.journal)),
    (filterForm ??= filters(data.filters)),
    data.problem && failureBox(data.problem),
    data.list.length > 0
      ? table
      : !data.problem && el("p.quiet", isFiltered ? "No run matches these filters." : "The journal has no runs yet."),
    pager("", data.filters, data.older, "Older runs"),
  ];
}

function filters(chosen) {
  const input = (name, label, placeholder = "") =>
    el("label", label, Object.assign(el("input"), { name, placeholder, value: chosen[name] ?? "" }));
  const status = Object.assign(
    el(
      "select",
      ["", ...STATUSES].map((value) => Object.assign(el("option", value || "any"), { value })),
    ),
    { name: "status" },
  );
  status.value = chosen.status ?? "";
  const day = (name, label) => {
    const element = input(name, label);
    element.lastChild.type = "date";
    return element;
  };
  const form = el(
    "form.filters",
    el("label", "Status", status),
    input("flow", "Flow"),
    input("thread", "Thread"),
    input("meta", "Meta", "user=ada"),
    day("since", "From"),
    day("until", "To"),
    chosen.forked_from && input("forked_from", "Forks of"),
    el("button.primary", "Filter"),
  );
  status.addEventListener("change", () => form.requestSubmit());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.href = link("tab", "", Object.fromEntries(new FormData(form))).href;
  });
  return form;
}

function listedRun(run) {
  const compare = run.forkedFrom && link("relative", "run", { id: run.forkedFrom, other: run.id }, "compare");
  const forkNote = run.forkedFrom && facts(!run.isOfFirst && `fork of ${run.forkedFrom}`, compare);
  return el(
    run.isBeside ? "tr.beside" : "tr",
    el(
      "td.id",
      run.isBeside && el("span.quiet", "↳ "),
      link("run-link", "run", { id: run.id }, el("code", run.id)),
      " ",
      forkNote,
    ),
    el("td.status", pill(run.status)),
    el("td.name", run.flow),
    el("td.name", threadLink(run.thread, run.thread)),
    el("td.when", moment(run.time)),
    el("td.number", run.seconds !== null && duration(run.seconds)),
    el("td.number.tokens", run.tokens[0] + run.tokens[1] > 0 && (run.tokens[0] + run.tokens[1]).toLocaleString("en")),
    el("td.number", dollars(run.cost)),
    el(`td.says.${run.status}`, run.says, !run.says && run.wakeAt && `wakes at ${moment(run.wakeAt)}`),
  );
}

// A thread.

function threadSheet() {
  const { name, turns } = data.thread;
  const sum = (of) => turns.reduce((total, one) => total + of(one), 0);
  const cost = turns.every((one) => one.cost !== null) && dollars(sum((one) => one.cost));
  const totals = facts(
    `${counted(turns.length, "turn")}${data.older || data.olderThan ? " on this page" : ""}`,
    tokens([0, 1].map((i) => sum((one) => one.tokens[i]))),
    cost,
  );
  return [
    [el("h1", "Thread", el("code", name)), totals],
    data.served && pager("thread", { name }, data.older, "Earlier turns"),
    turns.map(keptExchange),
  ];
}

function runLink(run, index) {
  const label = el("code", run.id);
  return data.served
    ? link("run-link", "run", { id: run.id }, label)
    : Object.assign(el("a.run-link", label), { href: `#show=${index}` });
}

const finishedTurns = new Map(); // so that what has been unfolded outlasts a redrawing

function keptExchange(one, index, turns) {
  const isReplaced = turns.some((later) => later.replaces === one.id);
  if (one.status !== "done" || isReplaced) return exchange(one, index, isReplaced);
  if (!finishedTurns.has(one.id)) finishedTurns.set(one.id, exchange(one, index, false));
  return finishedTurns.get(one.id);
}

function exchange(one, index, isReplaced) {
  const values = (heading, number) =>
    number !== null && part("fields", [heading, fields(Spot.alone(valueAt(number)).items, 1)]);
  const caught = one.caught > 0 && pill("failed", `${counted(one.caught, "failure")} caught`);
  const notes = facts(
    moment(one.time),
    one.seconds !== null && duration(one.seconds),
    tokens(one.tokens),
    dollars(one.cost),
  );
  return el(
    isReplaced ? "article.exchange.replaced" : "article.exchange",
    el(
      "div.run",
      runLink(one, index),
      pill(one.status),
      isReplaced && pill("undone", "replaced by a later turn"),
      caught,
      notes,
    ),
    values("Given", one.given),
    one.messages !== null && chat(Spot.alone(valueAt(one.messages))),
    values("Written", one.written),
    writingBubbles(one.writing),
    one.note && failureBox(one.note),
    one.partial && cutShortBubble(one.partial),
    one.error && el(`div.callout.${one.status}`, prose(Spot.alone(one.error), "div.text.error")),
    paged("div.asks", one.asks, askWithRequest),
  );
}

/** A turn's messages. The work with tools between what the user said and the reply is folded. */
function chat(messages) {
  const [draw, groups] = [messageDrawer(messages.value), []];
  for (const at of messages.items) {
    const isWork = at.value.role === "tool" || at.value.tool_calls?.length > 0;
    if (isWork && groups.at(-1)?.isWork) groups.at(-1).items.push(at);
    else groups.push({ isWork, items: [at] });
  }
  const group = ({ isWork, items }) => {
    const names = items.flatMap((at) => at.value.tool_calls ?? []).map((call) => call?.name);
    const summary = names.length
      ? `${counted(names.length, "tool call")}: ${[...new Set(names)].join(", ")}`
      : counted(items.length, "tool result");
    return isWork ? fold(summary, () => paged("div", items, draw)) : draw(items[0]);
  };
  return paged("div.chat", groups, group);
}

// All that waits for a person.

function askWithRequest(ask) {
  const request = () => part("request", requestContent(ask.effect, Spot.alone(valueAt(ask.request))));
  return el("div", ask.kind !== "question" && el("div.card", el("h4", ask.title), request()), askBox(ask));
}

function waitingList() {
  const entry = (run) => {
    const notes = facts(moment(run.time), threadLink(run.thread));
    const heading = el("div.run", el("strong", run.flow), runLink(run), notes);
    const asks = paged("div.asks", run.asks, askWithRequest);
    return el("article.exchange", heading, run.note && failureBox(run.note), asks);
  };
  return [
    el("h1", "Waiting for a person"),
    data.list.length > 0 ? data.list.map(entry) : el("p.quiet", "Nothing waits for a person."),
    pager("waiting", {}, data.older, "Older runs"),
  ];
}
