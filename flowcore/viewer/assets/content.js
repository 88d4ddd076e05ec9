// Values, conversations and hits, each drawn from its `Spot`. A request leaves out its defaults, and anyone's request
// may be called "Chat", so whatever lacks the expected shape is shown as plain data.

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const RECENT_TURNS = 3;

/** Any value. What lies deeper than `open` levels is folded, unless it is wanted. */
function tree(at, open = 2) {
  const { value } = at;
  const literal = (text) => at.mark(el("span.literal", text));
  if (typeof value === "string") return value ? prose(at) : literal('""');
  if (typeof value !== "object" || value === null) return literal(String(value));
  const values = Object.values(value);
  if (values.length === 0) return literal(Array.isArray(value) ? "[]" : "{}");
  if (Array.isArray(value) && value.length <= 12 && value.every((item) => typeof item === "number")) {
    return literal(["[", at.items.map((item, i) => [i > 0 && ", ", tree(item)]), "]"]);
  }
  const content = () => fields(at.items, open - 1);
  const flat = values.length <= 4 && values.every((item) => typeof item !== "object");
  return at.mark(open > 0 || flat ? content() : fold(el("span.preview", preview(value)), content, at.isWanted));
}

function fields(items, open) {
  return paged("div.tree", items, (item) => field(String(item.path.at(-1)), tree(item, open)));
}

function field(name, content) {
  return el("div.field", el("span.key", name), content);
}

function preview(value) {
  if (Array.isArray(value)) return counted(value.length, "item");
  const filled = Object.entries(value).filter(([, item]) => item && typeof item !== "object");
  return (
    filled
      .slice(0, 4)
      .map(([key, item]) => `${key}: ${String(item).slice(0, 80)}`)
      .join(", ") || "…"
  );
}

/** The fields of an object other than those `shown`. */
function extras(at, shown, test = () => true) {
  const rest = at.items.filter((item) => !shown.includes(item.path.at(-1)) && test(item));
  return rest.length > 0 && el("div.extras", fields(rest, 0));
}

/** Those of them that have a difference or a match. The others are too dull to show. */
function wantedExtras(at, shown) {
  return extras(at, shown, (item) => item.isWanted);
}

function isText(value) {
  return typeof value === "string" && value !== "";
}

function bubble(role, note, ...content) {
  const known = ["system", "user", "assistant", "tool"].includes(role) ? role : "other";
  return el(`div.turn.${known}`, el("div.role", String(role), note && el("span.note", note)), content);
}

function cutShortBubble(text) {
  return bubble("assistant", "cut short", prose(Spot.alone(text), "div.text"));
}

/** The replies that are on their way, as far as they have come. */
function writingBubbles(writing = []) {
  return paged("div.chat", writing, ({ node, text }) =>
    bubble("assistant", `${node} is writing…`, el("div.text", text)),
  );
}

/** A message or a reply, whose words are under `key`. */
function turn(at, role, key, note) {
  const [content, calls, reasoning] = [key, "tool_calls", "reasoning"].map((name) => at.get(name));
  const hasParts = Array.isArray(content.value) && content.value.length > 0;
  const hasCalls = isListOfObjects(calls.value) && calls.value.length > 0;
  const hasReasoning = isText(reasoning.value?.text);
  const thoughts = () => el("div", prose(reasoning.get("text"), "div.text"), wantedExtras(reasoning, ["text"]));
  const shown = [(hasParts || isText(content.value)) && key, hasCalls && "tool_calls", hasReasoning && "reasoning"];
  const element = bubble(
    role,
    note,
    hasReasoning && reasoning.mark(fold("reasoning", thoughts, reasoning.isWanted)),
    hasParts && content.mark(paged("div", content.items, messagePart)),
    isText(content.value) && messagePart(content),
    hasCalls && calls.mark(paged("div", calls.items, toolCall)),
    !shown[0] && !hasCalls && el("span.literal", "(empty)"),
    wantedExtras(at, [...shown, !at.get("role").isDifference && typeof at.value.role === "string" && "role"]),
  );
  return at.mark(element);
}

function toolCall(at) {
  const named = isText(at.value.name);
  const name = named && prose(at.get("name"), "span.tool-name");
  const given = "arguments" in at.value && tree(at.get("arguments"));
  return at.mark(el("div.call", name, given, wantedExtras(at, [named && "name", "arguments"])));
}

/** An attachment that the recording holds is shown. One at a URL is only named, so that the page loads nothing. */
function messagePart(at) {
  const part = at.value;
  if (isText(part)) return prose(at, "div.text");
  if (!isObject(part) || !isText(part.data)) return tree(at);
  const type = part.media_type ?? (part.data.startsWith("iVBOR") ? "image/png" : "file");
  const label = `${part.name || type}, ${counted(Math.floor(part.data.replace(/=+$/, "").length * 0.75), "byte")}`;
  const shown =
    PICTURES.includes(type) && /^[A-Za-z0-9+/]+=*$/.test(part.data)
      ? Object.assign(el("img"), { src: `data:${type};base64,${part.data}`, alt: visible(label) })
      : el("div.literal", label);
  return at.mark(el("div", at.get("data").mark(shown), wantedExtras(at, ["data"])));
}

/** A function that draws one of `messages`. A tool's result is labelled with the tool. */
function messageDrawer(messages) {
  const tools = new Map(messages.flatMap((message) => message.tool_calls ?? []).map((call) => [call?.id, call?.name]));
  return (at) => turn(at, at.value.role, "content", tools.get(at.value.tool_call_id ?? ""));
}

function conversation(prompt) {
  if (typeof prompt.value === "string") return bubble("user", null, prose(prompt, "div.text"));
  const [messages, draw] = [prompt.items, messageDrawer(prompt.value)];
  const earlier = messages.slice(0, messages.length > RECENT_TURNS + 1 ? -RECENT_TURNS : 0);
  const isWanted = earlier.some((message) => message.isWanted);
  const folded =
    earlier.length > 0 && fold(counted(earlier.length, "earlier message"), () => paged("div", earlier, draw), isWanted);
  return prompt.mark(el("div.conversation", folded, messages.slice(earlier.length).map(draw)));
}

function hitList(hits) {
  if (hits.value.length === 0) return hits.mark(el("p.quiet", "No hits."));
  const card = (at, index) => {
    const hit = at.value;
    const [name, score, metadata] = [isText(hit.title) ? "title" : "id", at.get("score"), at.get("metadata")];
    const rounded = score.isWanted ? hit.score : Number(hit.score.toPrecision(3));
    const notes = [name === "title" && "id", "url", "source_type"].filter((key) => isText(hit[key]));
    const hasMetadata = isObject(hit.metadata) && Object.keys(hit.metadata).length > 0;
    const element = el(
      "div.hit",
      el(
        "div.hit-head",
        el("span.rank", String(index + 1)),
        prose(at.get(name), "strong"),
        score.mark(el("span.score", String(rounded))),
      ),
      prose(at.get("text"), "div.text"),
      facts(...notes.map((key) => prose(at.get(key), "span"))),
      hasMetadata && fold("metadata", () => tree(metadata), metadata.isWanted),
      wantedExtras(at, [name, "score", "text", ...notes, hasMetadata && "metadata"]),
    );
    return at.mark(element);
  };
  return hits.mark(paged("div", hits.items, card));
}

function isHits(value) {
  const isHit = (hit) => typeof hit.id === "string" && typeof hit.text === "string" && typeof hit.score === "number";
  return isListOfObjects(value) && value.every(isHit);
}

/** The heading and the content of a request. */
function requestContent(kind, at) {
  const request = at.value;
  if (!isObject(request)) return ["Request", tree(at)];
  const whole = (...content) => at.mark(el("div.request", content));
  if (["Chat", "Extract"].includes(kind) && (typeof request.prompt === "string" || isListOfObjects(request.prompt))) {
    const [system, tools] = [isText(request.system) && at.get("system"), at.get("tools")];
    const offered = isListOfObjects(request.tools) && request.tools.map((tool) => tool.name).join(", ");
    const content = whole(
      system && bubble("system", null, prose(system, "div.text")),
      conversation(at.get("prompt")),
      offered && fold(`tools offered: ${offered}`, () => tree(tools), tools.isWanted),
      extras(at, [system && "system", "prompt", offered && "tools"]),
    );
    return ["Prompt", content];
  }
  if (kind === "CallTool") {
    const given = "arguments" in request ? tree(at.get("arguments")) : el("span.literal", "{}");
    return ["Arguments", whole(given, wantedExtras(at, ["arguments"]))];
  }
  const lead = { Search: "query", Rerank: "query", AskHuman: "question" }[kind];
  if (typeof request[lead] !== "string") return ["Request", tree(at)];
  return [kind === "AskHuman" ? "Question" : "Query", whole(el("div.turn", prose(at.get(lead))), extras(at, [lead]))];
}

function replyContent(kind, at) {
  const reply = at.value;
  if (kind === "Chat" && isObject(reply) && typeof reply.text === "string") {
    const odd = !["stop", "tool_calls", undefined].includes(reply.finish_reason) && `stopped by ${reply.finish_reason}`;
    return ["Reply", turn(at, "assistant", "text", odd)];
  }
  if (kind === "Search" && isHits(reply)) return ["Hits", hitList(at)];
  return [{ CallTool: "Result", AskHuman: "Answer" }[kind] ?? "Reply", tree(at)];
}
