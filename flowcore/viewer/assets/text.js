// Making elements and words. All text reaches the page through `el`, as text nodes.

// What would be invisible, or would reorder the text around it. Joiners are part of ordinary writing.
const HIDDEN = /(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;
const byId = (id) => document.getElementById(id);
const PAGE_SIZE = 50;
const LONG_TEXT = 3000;

function visible(text) {
  return text.replaceAll("\r\n", "\n").replace(HIDDEN, (char) => {
    const code = char.codePointAt(0);
    const [mark, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return `\\${mark}${code.toString(16).padStart(digits, "0")}`;
  });
}

/** An element, from "tag.class.class". Children may be lists; those that are empty or false are left out. */
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  for (const child of children.flat(Infinity)) {
    if (child) element.append(child instanceof Node ? child : visible(String(child)));
  }
  return element;
}

function button(spec, action, ...children) {
  const element = el(`button.${spec}`, children);
  element.type = "button";
  element.addEventListener("click", action);
  return element;
}

/** A fold whose content is made when it is first opened. */
function fold(summary, content, open = false) {
  const element = el("details", el("summary", summary));
  const fill = () => element.open && element.children.length === 1 && element.append(content());
  element.open = open;
  element.addEventListener("toggle", fill);
  fill();
  return element;
}

/** `render(item, index)` for the first items, and for those further on that are wanted. Buttons stand for the rest. */
function paged(spec, items, render, size = PAGE_SIZE) {
  const gap = (from, to) => {
    const until = Math.min(from + size, to);
    const more = () =>
      element.replaceWith(...items.slice(from, until).map((item, i) => render(item, from + i)), ...gap(until, to));
    const element = button("more", more, `${counted(to - from, "more item")}…`);
    return from < to ? [element] : [];
  };
  const shown = [];
  let [next, room] = [0, size];
  items.forEach((item, index) => {
    if (index >= size && !item.hasFocus && !(room > 0 && item.isWanted && room--)) return;
    shown.push(next < index && gap(next, index), render(item, index));
    next = index + 1;
  });
  return el(spec, shown, gap(next, items.length));
}

/** A text, cut short until it is asked for, unless it has a match or a difference further on. */
function prose(at, spec = "span.text") {
  const isCompared = at.isDifference && typeof at.other === "string";
  const looksAlike = isCompared && visible(String(at.value)) === visible(at.other); // Only their line ends differ.
  const spelled = (value) => (looksAlike ? String(value).replaceAll("\r", "\\r") : String(value));
  const text = spelled(at.value);
  const words = isCompared ? changedWords(visible(text), visible(spelled(at.other))) : null;
  const found = app.needle && text.toLowerCase().includes(app.needle, LONG_TEXT - app.needle.length);
  const whole = text.length <= LONG_TEXT || found || words?.at(-1)[1] >= LONG_TEXT;
  const showAll = () => element.replaceChildren(visible(text));
  const rest = !whole && button("more", showAll, `all ${counted(text.length, "character")}…`);
  const element = at.mark(el(spec, whole ? text : text.slice(0, LONG_TEXT), rest));
  if (words?.some(([start, end]) => end > start)) element.classList.add("by-word");
  return Object.assign(element, { words });
}

/** The pieces of a text that names options, so that no line ends within `--at`. */
function withOptions(text) {
  return text.split(/(--\w+)/).map((piece, i) => (i % 2 ? el("span.option", piece) : visible(piece)));
}

function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function duration(seconds) {
  if (seconds < 0.0005) return seconds > 0 ? "<1 ms" : "0 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

function tokens([input, output] = [0, 0]) {
  return input + output > 0 && `${input.toLocaleString("en")} → ${output.toLocaleString("en")} tokens`;
}

function facts(...parts) {
  return el(
    "span.facts",
    parts.filter(Boolean).map((part) => el("span", part)),
  );
}

function pill(status, label = status) {
  return el(`span.pill.${status}`, label);
}

function moment(seconds) {
  moment.format ??= new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
  const date = new Date(seconds * 1000);
  return Number.isNaN(date.getTime()) ? "no real date" : moment.format.format(date);
}

function dollars(cost) {
  if (typeof cost !== "number" || cost === 0) return false;
  return cost < 0.00005 ? "<$0.0001" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
}

/** A link to another page of the served journal. */
function link(spec, page, query, ...children) {
  const given = Object.entries(query).filter(([, value]) => value);
  return Object.assign(el(`a.${spec}`, children), {
    href: `./${page}${given.length ? "?" : ""}${new URLSearchParams(given)}`,
  });
}
