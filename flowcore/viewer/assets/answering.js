// What waits for a person: a form made from the JSON Schema of the answer, and the command or button that gives it.
// A control is an `element` with a `read()`, which gives the answer as JSON text, or undefined while there is none.

const DEEPEST_FORM = 5;
const WORDS = new Map([
  [true, "yes"],
  [false, "no"],
  [null, "none"],
]);
const askBoxes = new Map(); // so that what has been typed outlasts a redrawing
let radioGroups = 0;

/** A run never uses an id twice, so the token of the pause at which the box was made stays good for it. */
function askBox(ask) {
  const key = JSON.stringify([ask.run, ask.id]);
  if (!askBoxes.has(key) || askBoxes.get(key).wasAnswered) askBoxes.set(key, newAskBox(ask));
  return askBoxes.get(key);
}

function newAskBox(ask) {
  const [request, isQuestion] = [valueAt(ask.request), ask.kind === "question"];
  const schema = isQuestion ? (request.reply ?? { type: "string" }) : {};
  const control = !isQuestion
    ? effectControl(ask)
    : ask.arguments
      ? approvalControl(ask.arguments)
      : controlFor(schema, schema, 0);
  const command = () => `${ask.resume.before} ${answerOption(ask, schema, control.read())}${ask.resume.after}`;
  const [code, copier] = commandLine(command);
  const outcome = Object.assign(el("span.outcome"), { role: "status" });
  const form = el(
    "form.callout.waiting.ask",
    el("div.ask-head", el("strong", ask.summary), facts(ask.due && deadline(ask.due)), el("code.address", ask.id)),
    isQuestion && prose(Spot.alone(request.question), "div.text.question"),
    control.element,
    ask.token
      ? el("div.submit", el("button.primary", "Answer"), outcome)
      : el(
          "div.by-hand",
          el(
            "div.label",
            data.served && "No worker will take this run. ",
            "Answer with this command. ",
            ask.resume.hint,
          ),
          code,
          copier,
        ),
  );
  form.addEventListener("input", () => code.replaceChildren(...withOptions(command())));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (ask.token) submitAnswer(ask, control.read(), form, outcome);
  });
  return form;
}

function deadline(due) {
  return `${due * 1000 > Date.now() ? "answer by" : "its time ran out at"} ${moment(due)}`;
}

const AGAIN = Symbol("the effect is to be performed");

function effectControl(ask) {
  const again = { label: ask.kind === "in_doubt" ? "It did not happen: do it now" : "Do it", json: AGAIN };
  return choiceControl([again, { label: "Do not do it: take this as its result", control: anyControl() }]);
}

/** A tool call may also be refused with a reason, or allowed with other arguments. `given` is its own, as JSON text. */
function approvalControl(given) {
  const reason = textControl("input", { format: "the reason, which the model is told" }, (text) =>
    JSON.stringify({ reason: text }),
  );
  const edited = textControl("textarea", {}, (text) =>
    isJson(text) ? `{"arguments": ${text.replace(/\n */g, " ")}}` : undefined,
  );
  Object.assign(edited.element, { value: given, rows: Math.min(given.split("\n").length, 12) });
  return choiceControl([
    ...choicesOf({ type: "boolean" }),
    { label: "no, with a reason", control: reason },
    { label: "yes, with other arguments", control: edited },
  ]);
}

/** The option of `flowcore resume`, which takes text as it is, and anything else as JSON. */
function answerOption(ask, schema, json) {
  const option = (name, value) => `--${name}${value.startsWith("-") ? "=" : " "}${shellWord(value)}`;
  if (json === AGAIN || (json === undefined && ask.kind !== "question")) return option("again", ask.id);
  const isTyped = ask.kind !== "question" || Object.keys(schema).length > 0;
  let text = json?.startsWith('"') && isTyped ? JSON.parse(json) : json;
  if (["true", "false"].includes(json) && schema.type === "boolean") text = WORDS.get(json === "true");
  return option("answer", `${ask.id}=${text ?? "VALUE"}`);
}

function shellWord(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

async function submitAnswer(ask, json, form, outcome) {
  const say = (tone, text) => outcome.replaceChildren(el(`span.${tone}`, text));
  if (json === undefined) return say("failed", "The answer is not complete.");
  const given = json === AGAIN ? { again: true } : { value: json };
  const body = JSON.stringify({ run: ask.run, id: ask.id, token: ask.token, ...given });
  form.inert = true;
  try {
    const reply = await fetch("./answer", { method: "POST", headers: { "Content-Type": "application/json" }, body });
    const { error, taken } = await reply.json();
    form.inert = form.wasAnswered = !error;
    if (error) say("failed", error.message);
    else say("done", taken ? "Answered." : "This had been answered already, so nothing was changed.");
  } catch {
    form.inert = false;
    say("failed", "The viewer did not reply. It is safe to send the answer again.");
  }
}

function controlFor(given, root, depth) {
  const schema = resolved(given, root);
  const choices = depth < DEEPEST_FORM ? choicesOf(schema, root, depth) : [];
  if (choices.length > 0) return choiceControl(choices);
  if (schema.type === "string" && schema.format === "date") return dateControl();
  if (schema.type === "string")
    return textControl(depth ? "input" : "textarea", schema, (text) => JSON.stringify(text));
  if (schema.type === "integer" || schema.type === "number") return numberControl(schema);
  if (depth < DEEPEST_FORM && isObject(schema.properties)) return objectControl(schema, root, depth);
  if (schema.type === "array" && Array.isArray(resolved(schema.items, root).enum))
    return severalControl(resolved(schema.items, root).enum);
  if (!schema.type) return anyControl();
  return textControl("textarea", { format: `a JSON ${schema.type}` }, (text) => (isJson(text) ? text : undefined));
}

function resolved(schema, root) {
  if (!isObject(schema)) return {};
  return typeof schema.$ref === "string"
    ? { ...(schema.$ref === "#" ? root : root.$defs?.[schema.$ref.split("/").at(-1)]), ...schema }
    : schema;
}

function jsonOf(value) {
  return typeof value === "bigint" ? String(value) : JSON.stringify(value);
}

/** The alternatives of a type, if it has any. Each is a value's `json`, or a `control` of its own. */
function choicesOf(schema, root, depth) {
  const fixed = (value) => ({ label: WORDS.get(value) ?? String(value), json: jsonOf(value) });
  if (Array.isArray(schema.enum)) return schema.enum.map(fixed);
  if ("const" in schema) return [fixed(schema.const)];
  if (schema.type === "boolean" || schema.type === "null")
    return (schema.type === "null" ? [null] : [true, false]).map(fixed);
  const members = schema.anyOf ?? schema.oneOf;
  return (Array.isArray(members) && depth < DEEPEST_FORM ? members : []).flatMap((given) => {
    const member = resolved(given, root);
    const inner = choicesOf(member, root, depth + 1);
    const label =
      member.title ?? { string: "text", integer: "a whole number", number: "a number", array: "a list" }[member.type];
    return inner.length > 0 ? inner : [{ label: label ?? "a value", control: controlFor(member, root, depth + 1) }];
  });
}

function choiceControl(choices) {
  const name = `choice-${radioGroups++}`;
  const radios = choices.map(() => Object.assign(el("input"), { type: "radio", name, checked: choices.length === 1 }));
  const inner = el("div.inner");
  const chosen = () => choices[radios.findIndex((radio) => radio.checked)];
  const showInner = () => inner.replaceChildren(chosen()?.control?.element ?? "");
  const row = el(
    "div.choices",
    choices.map(({ label }, i) => el("label", radios[i], label)),
  );
  row.addEventListener("input", showInner);
  showInner();
  return { element: el("div", row, inner), read: () => (chosen()?.control ? chosen().control.read() : chosen()?.json) };
}

function severalControl(values) {
  const boxes = values.map(() => Object.assign(el("input"), { type: "checkbox" }));
  const element = el(
    "div.choices",
    values.map((value, i) => el("label", boxes[i], String(value))),
  );
  return { element, read: () => `[${values.filter((_, i) => boxes[i].checked).map(jsonOf)}]` };
}

/** An empty field is no answer, though it may stand for empty text where an answer is `required`. */
function textControl(tag, schema, toJson) {
  const hint = "default" in schema && typeof schema.default !== "object" ? schema.default : (schema.format ?? "");
  const element = Object.assign(el(tag), { placeholder: visible(String(hint)), ariaLabel: "The answer" });
  return {
    element,
    read: () => (element.value === "" ? undefined : toJson(element.value)),
    empty: schema.type === "string" && '""',
  };
}

function numberControl(schema) {
  const control = textControl("input", schema, (text) => (isJson(text) ? text : String(Number(text))));
  const limits = Object.entries({ min: schema.minimum, max: schema.maximum }).filter(
    ([, limit]) => limit !== undefined,
  );
  Object.assign(
    control.element,
    { type: "number", step: schema.type === "integer" ? "1" : "any" },
    Object.fromEntries(limits),
  );
  return control;
}

function dateControl() {
  const control = textControl("input", {}, JSON.stringify);
  control.element.type = "date";
  return control;
}

function anyControl() {
  return textControl("textarea", { format: "text or JSON" }, (text) => (isJson(text) ? text : JSON.stringify(text)));
}

function objectControl(schema, root, depth) {
  const required = new Set(Array.isArray(schema.required) ? schema.required : []);
  const parts = Object.entries(schema.properties).map(([name, part]) => [
    name,
    controlFor(part, root, depth + 1),
    part?.description,
  ]);
  const draw = ([name, { element }, description]) => {
    element.ariaLabel = visible(name);
    if (element.tagName === "DIV") element.role = "group";
    return field(
      required.has(name) ? name : `${name} (optional)`,
      el("div", element, description && el("div.quiet", description)),
    );
  };
  const read = () => {
    const given = parts.map(([name, control]) => [
      name,
      control.read() ?? ((required.has(name) && control.empty) || undefined),
    ]);
    if (given.some(([name, json]) => json === undefined && required.has(name))) return undefined;
    return `{${given.flatMap(([name, json]) => (json === undefined ? [] : `${JSON.stringify(name)}: ${json}`)).join(", ")}}`;
  };
  return { element: el("div.tree", parts.map(draw)), read };
}
