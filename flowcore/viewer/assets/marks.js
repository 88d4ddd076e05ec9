// Marks over text that is already on the page: what a search found, and the words that changed.

const MOST_MARKS = 2000;
const MOST_WORD_PAIRS = 4_000_000; // beyond this, all between the first and the last change is marked
const LONGEST_WORD = 30; // A change in an id, a URL or Chinese is not marked from the last space on.
const WORD_AT_START = new RegExp(`^\\S{0,${LONGEST_WORD}}`, "u");
const WORD_AT_END = new RegExp(`\\S{0,${LONGEST_WORD}}$`, "u");

function stretch(node, start, end) {
  const range = new Range();
  range.setStart(node, Math.min(start, node.length));
  range.setEnd(node, Math.min(end, node.length));
  return range;
}

function mark(name, ranges) {
  CSS.highlights?.set(name, new Highlight(...ranges.slice(0, MOST_MARKS)));
}

function foundIn(root, needle) {
  const [ranges, walker] = [[], document.createTreeWalker(root, NodeFilter.SHOW_TEXT)];
  const pattern = new RegExp(visible(needle).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
  while (needle && ranges.length < MOST_MARKS && walker.nextNode()) {
    if (walker.currentNode.parentElement.closest("summary, button, .fork")) continue;
    for (const { index, 0: text } of walker.currentNode.data.matchAll(pattern)) {
      if (ranges.push(stretch(walker.currentNode, index, index + text.length)) >= MOST_MARKS) break;
    }
  }
  return ranges;
}

/** The changed words of an element that `prose` made. */
function changedIn(element) {
  return (element.firstChild && element.words?.map(([start, end]) => stretch(element.firstChild, start, end))) ?? [];
}

/** The stretches of `text` that `other` lacks, in whole words. Where `other` has more, there is an empty one. */
function changedWords(text, other) {
  const [head, tail] = sharedEnds(text, other);
  const [own, others] = [text, other].map((one) => one.slice(head, one.length - tail).match(/\s*\S+|\s+/g) ?? []);
  const fits = own.length * others.length <= MOST_WORD_PAIRS;
  const kept = fits ? (text < other ? inCommon(own, others)[0] : inCommon(others, own)[1]) : new Set();
  const stretches = [];
  let at = head;
  own.forEach((word, i) => {
    if (!kept.has(i) && stretches.at(-1)?.[1] === at) stretches.at(-1)[1] += word.length;
    else if (!kept.has(i)) stretches.push([at + Math.max(word.search(/\S/), 0), at + word.length]);
    at += word.length;
  });
  return stretches.length ? stretches : [[head, head]];
}

/** How many characters two texts share at the start and at the end, in whole words. */
function sharedEnds(a, b) {
  const most = Math.min(a.length, b.length);
  let [head, tail] = [0, 0];
  while (head < most && a[head] === b[head]) head++;
  while (head + tail < most && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const [before] = a.slice(Math.max(0, head - 2 * LONGEST_WORD), head).match(WORD_AT_END);
  const [after] = a.slice(a.length - tail).match(WORD_AT_START);
  return [head - before.length, tail - after.length];
}

/** The positions in `a` and in `b` of their longest common subsequence of words. */
function inCommon(...lists) {
  const [a, b] = lists.map((words) => words.map((word) => word.trim() || word));
  const width = b.length + 1;
  const longest = new Uint16Array((a.length + 1) * width);
  const at = (i, j) => longest[i * width + j];
  for (let i = a.length - 1; i >= 0; i--)
    for (let j = b.length - 1; j >= 0; j--)
      longest[i * width + j] = a[i] === b[j] ? at(i + 1, j + 1) + 1 : Math.max(at(i + 1, j), at(i, j + 1));
  const kept = [new Set(), new Set()];
  for (let i = 0, j = 0; i < a.length && j < b.length;) {
    if (a[i] === b[j]) [kept[0].add(i++), kept[1].add(j++)];
    else if (at(i + 1, j) >= at(i, j + 1)) i++;
    else j++;
  }
  return kept;
}

/** Scroll the pane that holds `element` until `target`, which is in it, can be seen. A notebook around it stays put. */
function bringIntoView(element, target = element) {
  let pane = element.parentElement;
  while (pane && getComputedStyle(pane).overflowY !== "auto") pane = pane.parentElement;
  if (!pane) return;
  const [at, frame] = [target.getClientRects()[0] ?? element.getBoundingClientRect(), pane.getBoundingClientRect()];
  const [above, below] = [".changes", ".fork"].map((bar) => pane.querySelector(bar)?.offsetHeight ?? 0);
  if (at.top < frame.top + above || at.top + Math.min(at.height, 60) > frame.bottom - below)
    pane.scrollTop += at.top - frame.top - above - (frame.height - above - below) / 3;
}
