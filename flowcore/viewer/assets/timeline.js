// The list of steps. Only the rows in sight exist as elements, so a run of any length scrolls alike.

const ROW_HEIGHT = 26; // as in timeline.css
const SPARE_ROWS = 8;
const SIGNS = {
  failed: "✕",
  rejected: "⊘",
  cancelled: "⊘",
  undone: "↶",
  waiting: "?",
  unfinished: "…",
  paused: "?",
  interrupted: "…",
  running: "…",
};
const TYPE_SIGNS = { retry: "↻", route: "↳", resume: "▸", input: "▸", result: "■" };

/** A row's colour: that of its trouble, or else of its kind of effect. */
function toneOf(row) {
  if (row.type === "retry") return "retry";
  return row.status === "done" ? (row.family ?? "plain") : row.status;
}

/** Shows `lines`: each has a row of every run in view, or null, and is perhaps a `pair`. */
class Timeline {
  lines = [];
  selected = null;
  length = 1; // in seconds

  constructor(onSelect) {
    this.onSelect = onSelect;
    this.scroller = document.getElementById("rows");
    this.canvas = document.getElementById("canvas");
    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("click", (event) => {
      const element = event.target.closest(".row");
      if (element) onSelect(this.lines[element.dataset.index]);
    });
    new ResizeObserver(() => this.draw()).observe(this.scroller);
  }

  show(lines, length) {
    Object.assign(this, { lines, length: length || 1 });
    this.canvas.style.height = `${lines.length * ROW_HEIGHT}px`;
    document.getElementById("ticks").replaceChildren(el("span", "0"), el("span", duration(length)));
    this.draw();
  }

  select(line) {
    this.selected = line;
    const top = this.lines.indexOf(line) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.scroller;
    const [above, below] = [scrollTop - top, top + ROW_HEIGHT - scrollTop - clientHeight];
    if (Math.max(above, below) > 2 * ROW_HEIGHT) this.scroller.scrollTop = top - clientHeight / 3;
    else this.scroller.scrollTop += Math.max(below, 0) - Math.max(above, 0);
    this.draw();
  }

  draw() {
    const { scrollTop, clientHeight } = this.scroller;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const inSight = this.lines.slice(first, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS);
    this.canvas.replaceChildren(...inSight.map((line, i) => this.element(line, first + i)));
  }

  element(line, index) {
    const row = line.rows.find(Boolean);
    const label = el(
      "span.label",
      el(`span.sign.${toneOf(row)}`, SIGNS[row.status] ?? TYPE_SIGNS[row.type]),
      el("span.title", row.title),
      row.caught && el("span.tag", "caught"),
      row.source && el("span.tag", row.source),
      el("span.summary", row.summary),
    );
    label.style.paddingLeft = `${Math.min(row.depth ?? 0, 6) * 14}px`;
    const end = line.pair
      ? el("span.verdict", verdict(line))
      : el("span.took", row.end > row.start && duration(row.end - row.start));
    const element = el(
      `div.row.${row.type}.${row.status}`,
      label,
      el(
        "span.track",
        line.rows.map((side) => this.bar(side)),
      ),
      end,
    );
    Object.assign(element.dataset, { index, address: row.address });
    Object.assign(element, { id: `row-${index}`, role: "option", ariaSelected: String(line === this.selected) });
    element.classList.toggle("differs", Boolean(line.pair?.differs));
    element.style.top = `${index * ROW_HEIGHT}px`;
    if (line === this.selected) this.scroller.setAttribute("aria-activedescendant", element.id);
    return element;
  }

  bar(row) {
    if (!row || row.type === "input" || row.type === "result") return el("span.lane");
    const bar = el(`span.bar.${toneOf(row)}`);
    bar.style.left = `${(100 * row.start) / this.length}%`;
    bar.style.width = `${(100 * (row.end - row.start)) / this.length}%`;
    return el("span.lane", bar);
  }
}

function verdict({ rows: [a, b], pair }) {
  if (a && b) return pair.differs && "differs";
  return a ? "only A" : "only B";
}
