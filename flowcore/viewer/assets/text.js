// Making elements and words. All text reaches the page through `el`, as text nodes.

// What would be invisible, or would reorder the text around it. Joiners are part of ordinary writing.
const HIDDEN = /(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;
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

/** `render(item, index)` for the first items, and a button for more. */
function paged(spec, items, render, size = PAGE_SIZE) {
  const element = el(spec);
  const show = (from) => {
    element.append(...items.slice(from, from + size).map((item, i) => render(item, from + i)));
    const left = items.length - from - size;
    if (left <= 0) return;
    const more = button("more", () => (more.remove(), show(from + size)), `${counted(left, "more item")}…`);
    element.append(more);
  };
  show(0);
  return element;
}

/** A text, cut short until it is asked for, unless the search has found something in it. */
function prose(text, spec = "span.text") {
  const found = app.needle && text.toLowerCase().includes(app.needle, LONG_TEXT - app.needle.length);
  if (text.length <= LONG_TEXT || found) return el(spec, text);
  const rest = button(
    "more",
    () => element.replaceChildren(visible(text)),
    `all ${counted(text.length, "character")}…`,
  );
  const element = el(spec, text.slice(0, LONG_TEXT), rest);
  return element;
}

function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function duration(seconds) {
  if (seconds < 0.0005) return seconds > 0 ? "<1 ms" : "0 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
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

// Marks over text that is already on the page.

function textNodes(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return nodes;
}

function stretch(node, start, end) {
  const range = new Range();
  range.setStart(node, Math.min(start, node.length));
  range.setEnd(node, Math.min(end, node.length));
  return range;
}

function mark(name, ranges) {
  CSS.highlights?.set(name, new Highlight(...ranges.slice(0, 2000)));
}

function markFound(root, needle) {
  const ranges = [];
  for (const node of needle ? textNodes(root) : []) {
    const text = node.data.toLowerCase();
    for (
      let at = text.indexOf(needle);
      at !== -1 && ranges.length < 2000;
      at = text.indexOf(needle, at + needle.length)
    ) {
      ranges.push(stretch(node, at, at + needle.length));
    }
  }
  mark("found", ranges);
}

/** Mark the words that differ between the texts of two sides, part by part and in order. */
function markChanged(left, right) {
  const ranges = [];
  const texts = (part) => [...(part?.querySelectorAll(".text, .literal") ?? [])].map((text) => text.firstChild);
  for (const part of left?.querySelectorAll("[data-part]") ?? []) {
    const others = texts(right.querySelector(`[data-part="${part.dataset.part}"]`));
    texts(part).forEach((a, i) => {
      const b = others[i];
      if (!a || !b || a.data === b.data) return;
      const [head, tail] = sharedEnds(a.data, b.data);
      ranges.push(stretch(a, head, a.length - tail), stretch(b, head, b.length - tail));
    });
  }
  mark("changed", ranges);
}

/** How many characters two texts share at the start and at the end, in whole words. */
function sharedEnds(a, b) {
  const [x, y] = [a, b].map((text) => text.split(/(\s+)/));
  const most = Math.min(x.length, y.length);
  let [head, tail] = [0, 0];
  while (head < most && x[head] === y[head]) head++;
  while (head + tail < most && x.at(-1 - tail) === y.at(-1 - tail)) tail++;
  return [x.slice(0, head).join("").length, x.slice(x.length - tail).join("").length];
}
