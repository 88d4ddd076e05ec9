// Which view the page has. The address's fragment keeps the reader's place, and a served page keeps itself up to date.

const SECONDS_BETWEEN_POLLS = 1;
const MOST_WRITES = 10; // in a second, since a browser refuses a page that rewrites its address too often
const TYPED_IN = "form :is(textarea, select, input:not([type=radio], [type=checkbox]))";

const bookmark = { fields: new URLSearchParams(location.hash.slice(1)), writes: 0, isBehind: false };

function remember(fields) {
  for (const [name, value] of Object.entries(fields)) {
    if (String(value)) bookmark.fields.set(name, value);
    else bookmark.fields.delete(name);
  }
  bookmark.isBehind = bookmark.writes >= MOST_WRITES;
  if (bookmark.isBehind || location.protocol === "about:") return; // A notebook's frame has no address.
  history.replaceState(null, "", `#${bookmark.fields}`);
  bookmark.writes++;
  setTimeout(() => (bookmark.writes--, bookmark.isBehind && remember({})), 1000);
}

/** The runs that the address asks for. A thread's file holds its turns' runs, and shows none of them at first. */
function wantedSides() {
  const sides = (bookmark.fields.get("show") ?? "").split(",").filter((side) => /^\d+$/.test(side) && data.runs[side]);
  if (sides.length === 1) return [Number(sides[0])];
  return data.page === "run" ? [...data.runs.keys()] : [];
}

function draw(isAgain = false) {
  const sides = wantedSides();
  byId("pages").replaceChildren(...pageLinks(sides.length > 0));
  if (sides.length === 0) return showSheet(isAgain);
  if (isAgain) return showAgain();
  byId("search").value = bookmark.fields.get("search") ?? "";
  show(sides, bookmark.fields.get("step"));
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  if (data.served) sessionStorage.theme = root.dataset.theme;
}

/** Fetch this page again for as long as it may change. A page that is slow to make is fetched less often. */
async function keepUp() {
  let [version, wait] = [data.served.version, SECONDS_BETWEEN_POLLS * 1000];
  while (data.served.isLive) {
    await new Promise((wake) => setTimeout(wake, wait));
    if (document.hidden || document.activeElement.matches(TYPED_IN)) continue;
    const began = performance.now();
    const reply = await fetch(location.href, { headers: { "If-None-Match": `"${version}"` } }).catch(() => null);
    byId("stale").hidden = reply !== null && (reply.ok || reply.status === 304);
    if (reply?.ok) {
      const page = new DOMParser().parseFromString(await reply.text(), "text/html");
      data = dataOf(page);
      version = data.served.version;
      byId("graph").replaceChildren(...page.getElementById("graph").children);
      draw(true);
    }
    wait = Math.max(SECONDS_BETWEEN_POLLS * 1000, 5 * (performance.now() - began));
  }
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.target.closest?.("form")) return;
  const isTheme = event.key === "t" && event.target !== byId("search");
  const action = isTheme ? switchTheme : app.sides.length > 0 && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action(event);
});
byId("theme").addEventListener("click", switchTheme);
addEventListener("hashchange", () => {
  bookmark.fields = new URLSearchParams(location.hash.slice(1));
  draw();
});

if (data.served && sessionStorage.theme) document.documentElement.dataset.theme = sessionStorage.theme;
draw();
if (data.served) keepUp();
