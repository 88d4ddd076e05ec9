// The keys and clicks that move about in a run.

/** Go to the next line that passes `test`, forwards or backwards, and round the end. */
function selectNext(test, direction = 1, go = choose) {
  const { lines } = timeline;
  const at = lines.indexOf(app.selected);
  const after = direction > 0 ? [...lines.slice(at + 1), ...lines] : [...lines, ...lines.slice(0, at)].reverse();
  const line = after.find(test);
  if (line) go(line);
}

function step(by) {
  const { lines } = timeline;
  if (lines.length) choose(lines[Math.max(0, Math.min(lines.length - 1, lines.indexOf(app.selected) + by))]);
}

function searchFor(query) {
  search(query);
  remember({ step: app.selected.rows.find(Boolean).address, search: app.needle });
}

const KEYS = {
  ArrowDown: () => step(1),
  ArrowUp: () => step(-1),
  j: () => step(1),
  k: () => step(-1),
  Home: () => step(-Infinity),
  End: () => step(Infinity),
  n: () => selectNext(isNotable),
  p: () => selectNext(isNotable, -1),
  d: () => stepDifference(1),
  D: () => stepDifference(-1),
  c: () => [...byId("details").querySelectorAll(".copy")].at(-1)?.click(),
  "/": () => byId("search").select(),
  Escape: () => searchFor((byId("search").value = "")),
};
const SEARCH_KEYS = {
  ArrowDown: KEYS.ArrowDown,
  ArrowUp: KEYS.ArrowUp,
  Enter: (event) => selectNext(() => true, event.shiftKey ? -1 : 1),
  Escape: () => (KEYS.Escape(), byId("rows").focus()),
};

const SCROLLING_KEYS = ["ArrowDown", "ArrowUp", "Home", "End"];

/** What a key does in the view of a run. In a pane other than the list, the browser scrolls with the arrows. */
function actionOf({ key, target }) {
  if (target === byId("search")) return SEARCH_KEYS[key];
  return SCROLLING_KEYS.includes(key) && target.closest?.("#details, #graph") ? null : KEYS[key];
}

byId("search").addEventListener("input", (event) => searchFor(event.target.value));
new MutationObserver(markText).observe(byId("details"), { childList: true, subtree: true });
byId("graph").addEventListener("click", (event) => {
  const place = event.target.closest("[data-place]")?.dataset.place;
  if (place) selectNext(({ rows: [row] }) => row.place === place, 1, timeline.onSelect);
});
