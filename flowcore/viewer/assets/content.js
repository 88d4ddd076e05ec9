// Values, conversations and hits. A request leaves out its defaults, and anyone's request may be called "Chat", so
// whatever lacks the expected shape is shown as plain data.

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const RECENT_TURNS = 3;

/** Any value. What lies deeper than `open` levels is folded. */
function tree(value, open = 2) {
  if (typeof value === "string") return value ? prose(value) : el("span.literal", '""');
  if (typeof value !== "object" || value === null) return el("span.literal", String(value));
  const entries = Object.entries(value);
  if (entries.length === 0) return el("span.literal", Array.isArray(value) ? "[]" : "{}");
  if (Array.isArray(value) && value.length <= 12 && value.every((item) => typeof item === "number")) {
    return el("span.literal", `[${value.join(", ")}]`);
  }
  const content = () => paged("div.tree", entries, ([key, item]) => field(key, tree(item, open - 1)));
  const flat = entries.length <= 4 && entries.every(([, item]) => typeof item !== "object");
  return open > 0 || flat ? content() : fold(el("span.preview", preview(value)), content);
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

function without(object, ...keys) {
  return Object.fromEntries(Object.entries(object).filter(([key]) => !keys.includes(key)));
}

function extras(object, ...shown) {
  const rest = without(object, ...shown);
  return Object.keys(rest).length > 0 && el("div.extras", tree(rest, 1));
}

function turn(role, content, toolCalls, note, reasoning) {
  const known = ["system", "user", "assistant", "tool"].includes(role) ? role : "other";
  const parts = Array.isArray(content) ? content : [content].filter(Boolean);
  const calls = isListOfObjects(toolCalls) ? toolCalls : [];
  return el(
    `div.turn.${known}`,
    el("div.role", String(role), note && el("span.note", note)),
    typeof reasoning?.text === "string" &&
      reasoning.text !== "" &&
      fold("reasoning", () => prose(reasoning.text, "div.text"), !!app.needle),
    parts.map(messagePart),
    calls.map((call) => el("div.call", el("span.tool-name", String(call.name)), tree(call.arguments ?? {}))),
    parts.length + calls.length === 0 && el("span.literal", "(empty)"),
  );
}

/** An attachment that the recording holds is shown. One at a URL is only named, so that the page loads nothing. */
function messagePart(part) {
  if (typeof part === "string") return prose(part, "div.text");
  if (!isObject(part) || typeof part.data !== "string" || !part.data) return tree(part);
  const type = part.media_type ?? (part.data.startsWith("iVBOR") ? "image/png" : "file");
  const label = `${part.name || type}, ${counted(Math.floor(part.data.replace(/=+$/, "").length * 0.75), "byte")}`;
  if (!PICTURES.includes(type) || !/^[A-Za-z0-9+/]+=*$/.test(part.data)) return el("div.literal", label);
  return Object.assign(el("img"), { src: `data:${type};base64,${part.data}`, alt: visible(label) });
}

function conversation({ system, prompt }) {
  const messages = typeof prompt === "string" ? [{ role: "user", content: prompt }] : prompt;
  const tools = new Map(messages.flatMap((message) => message.tool_calls ?? []).map((call) => [call?.id, call?.name]));
  const render = (message) =>
    turn(message.role, message.content, message.tool_calls, tools.get(message.tool_call_id ?? ""), message.reasoning);
  const earlier = messages.slice(0, messages.length > RECENT_TURNS + 1 ? -RECENT_TURNS : 0);
  return [
    system && turn("system", system),
    earlier.length > 0 &&
      fold(counted(earlier.length, "earlier message"), () => paged("div", earlier, render), !!app.needle),
    messages.slice(earlier.length).map(render),
  ];
}

function hitList(hits) {
  if (hits.length === 0) return el("p.quiet", "No hits.");
  const card = (hit, index) =>
    el(
      "div.hit",
      el(
        "div.hit-head",
        el("span.rank", String(index + 1)),
        el("strong", String(hit.title || hit.id)),
        typeof hit.score === "number" && el("span.score", String(Number(hit.score.toPrecision(3)))),
      ),
      prose(String(hit.text), "div.text"),
      facts(hit.title && String(hit.id), hit.url, hit.source_type),
      isObject(hit.metadata) && Object.keys(hit.metadata).length > 0 && fold("metadata", () => tree(hit.metadata)),
    );
  return paged("div", hits, card);
}

function isHits(value) {
  return isListOfObjects(value) && value.every((hit) => "id" in hit && "text" in hit && "score" in hit);
}

/** The heading and the content of a request. */
function requestContent(kind, request) {
  if (!isObject(request)) return ["Request", tree(request)];
  if (
    (kind === "Chat" || kind === "Extract") &&
    (typeof request.prompt === "string" || isListOfObjects(request.prompt))
  ) {
    const offered = isListOfObjects(request.tools) && request.tools.map((tool) => tool.name).join(", ");
    const tools = offered && fold(`tools offered: ${offered}`, () => tree(request.tools));
    return ["Prompt", conversation(request), tools, extras(request, "system", "prompt", ...(offered ? ["tools"] : []))];
  }
  if (kind === "CallTool") return ["Arguments", tree(request.arguments ?? {})];
  const lead = { Search: "query", Rerank: "query", AskHuman: "question" }[kind];
  if (typeof request[lead] !== "string") return ["Request", tree(request)];
  return [kind === "AskHuman" ? "Question" : "Query", el("div.turn", prose(request[lead])), extras(request, lead)];
}

function replyContent(kind, reply) {
  if (kind === "Chat" && isObject(reply) && typeof reply.text === "string") {
    const odd = !["stop", "tool_calls", undefined].includes(reply.finish_reason) && `stopped by ${reply.finish_reason}`;
    return ["Reply", turn("assistant", reply.text, reply.tool_calls, odd, reply.reasoning)];
  }
  if (kind === "Search" && isHits(reply)) return ["Hits", hitList(reply)];
  return [{ CallTool: "Result", AskHuman: "Answer" }[kind] ?? "Reply", tree(reply)];
}
