// The page's data. Values are numbers in a pool, whose form pool.py describes.

const decoded = new Map();
let data = dataOf(document);

/** A served page fetches itself again as the journal changes, and takes the data of that copy. */
function dataOf(page) {
  decoded.clear();
  return JSON.parse(page.getElementById("data").textContent);
}

/** The value of a pool entry. Objects have no prototype, so that any key is only a key. */
function valueAt(number) {
  const entry = data.pool[number];
  if (!Array.isArray(entry)) return entry;
  if (!decoded.has(number)) decoded.set(number, decode(entry));
  return decoded.get(number);
}

function decode(entry) {
  const [kind, ...parts] = entry;
  if (kind === "numbers") return parts;
  if (kind === "integer") return BigInt(parts[0]);
  if (kind === "list") {
    const items = [];
    for (let rest = entry; rest.length > 1; rest = data.pool[rest[1]]) items.push(valueAt(rest[2]));
    return items.reverse();
  }
  const object = Object.create(null);
  for (let i = 0; i < parts.length; i += 2) object[data.pool[parts[i]]] = valueAt(parts[i + 1]);
  return object;
}

/** For each pool entry, whether it holds `needle`. An entry's parts come before it, so one pass does it. */
function entriesHolding(needle) {
  const holds = new Uint8Array(data.pool.length);
  data.pool.forEach((entry, number) => {
    if (!Array.isArray(entry)) holds[number] = String(entry).toLowerCase().includes(needle);
    else if (entry[0] === "object") holds[number] = entry.some((part, i) => i > 0 && i % 2 === 0 && holds[part]);
    else if (entry[0] === "list") holds[number] = holds[entry[1]] || holds[entry[2]];
    else if (entry[0] === "integer") holds[number] = entry[1].includes(needle);
  });
  return holds;
}

function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function isListOfObjects(value) {
  return Array.isArray(value) && value.every(isObject);
}
