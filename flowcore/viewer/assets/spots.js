// Places in values. Two runs are compared place by place, by path, and a search is told which places hold its words.

/** A `value` at `path`, with the `other` run's value at that path. Where only one run is shown, the two are the same. */
class Spot {
  constructor(path, value, other) {
    Object.assign(this, { path, value, other });
  }

  static alone(value) {
    return new Spot([], value, value);
  }

  /** What lies inside a difference is part of that one difference. */
  get(key) {
    const value = this.value?.[key];
    return new Spot([...this.path, key], value, this.isDifference ? value : this.other?.[key]);
  }

  get keys() {
    return keysOf(this.value);
  }

  get items() {
    return this.keys.map((key) => this.get(key));
  }

  get isDifference() {
    return this.value !== this.other && !areContainers(this.value, this.other);
  }

  /** Whether it must not stay folded: it has a difference or a match. */
  get isWanted() {
    return holdsNeedle(this.value) || !differences(this.value, this.other).next().done;
  }

  /** Whether the difference that the reader has gone to is here or inside. */
  get hasFocus() {
    return app.focus !== null && this.path.every((key, i) => key === app.focus[i]);
  }

  /** Mark `element`, which shows this value, if the value is a difference. */
  mark(element) {
    if (this.isDifference) {
      element.classList.add("changed");
      element.dataset.path = JSON.stringify(this.path);
    }
    return element;
  }
}

function keysOf(value) {
  return Array.isArray(value) ? [...value.keys()] : Object.keys(value);
}

function areContainers(a, b) {
  return (Array.isArray(a) && Array.isArray(b)) || (isObject(a) && isObject(b));
}

/** The path of each place where two values differ. The pool gives equal values as one object, so those cost nothing. */
function* differences(a, b, path = []) {
  if (a === b) return;
  if (!areContainers(a, b)) return yield path;
  for (const key of new Set([...keysOf(a), ...keysOf(b)]))
    if (a[key] !== b[key]) yield* differences(a[key], b[key], [...path, key]);
}

function pathText(path) {
  return path.map((key, i) => (typeof key === "number" ? `[${key}]` : i ? `.${key}` : key)).join("");
}

const searched = { needle: "", holds: new WeakMap() };

function holdsNeedle(value) {
  if (!app.needle || value === undefined) return false;
  if (typeof value !== "object" || value === null) return String(value).toLowerCase().includes(app.needle);
  if (searched.needle !== app.needle) Object.assign(searched, { needle: app.needle, holds: new WeakMap() });
  if (!searched.holds.has(value)) searched.holds.set(value, Object.values(value).some(holdsNeedle));
  return searched.holds.get(value);
}
