// Replaces the report every few seconds, unless the reader is in the middle of something.
const status = document.getElementById("status");
const busy = () =>
  document.hidden || !getSelection().isCollapsed || document.querySelector("main :focus-visible, main .bar:hover");
const ask = (address) => fetch(address, { signal: AbortSignal.timeout(20000) });
const MEANINGS = {
  live: "New traces appear by themselves.",
  paused: "Nothing changes while you select, type or point at the chart.",
  stale: "The dashboard answers with an error. Reload to see it.",
  offline: "The dashboard does not answer. These figures may be old.",
};
let trouble = null;

function showStatus() {
  const state = trouble ?? (busy() ? "paused" : "live");
  if (status.className !== state) status.textContent = status.className = state;
  status.title = MEANINGS[state];
}

async function refresh() {
  const response = await ask(location.href);
  if (response.status === 401) return location.reload();
  trouble = response.ok ? null : "stale";
  if (trouble) return;
  const next = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  const shown = document.querySelector("main");
  if (busy() || next.dataset.version === shown.dataset.version) return;
  const kept = [...shown.querySelectorAll("[id]")].map((old) => [old, old.scrollTop, old.scrollLeft]);
  const top = scrollY;
  shown.replaceWith(next);
  for (const [old] of kept) {
    const now = document.getElementById(old.id);
    if (now && "open" in old) now.open = old.open;
    // A trace that is being read stays, though newer ones have pushed it off the list.
    else if (old.open && old.dataset.read) document.getElementById(old.dataset.list)?.append(old);
    if (now && old instanceof HTMLInputElement) now.value = old.value;
    if (now && old.dataset.read) now.dataset.read = "yes";
  }
  for (const [old, down, across] of kept) document.getElementById(old.id)?.scrollTo(across, down);
  scrollTo(scrollX, top);
}

async function poll() {
  try {
    if (!busy()) await refresh();
    // A paused page still finds out that its server has gone, or is back.
    else if (!(await ask("health")).ok) trouble = "offline";
    else if (trouble === "offline") trouble = null;
  } catch {
    trouble = "offline";
  }
  showStatus();
  setTimeout(poll, 3000);
}

for (const event of ["selectionchange", "focusin", "focusout", "pointerover", "visibilitychange"]) {
  document.addEventListener(event, showStatus);
}
addEventListener("click", ({ target }) => target.closest("details.trace")?.setAttribute("data-read", "yes"));
setTimeout(poll, 3000);
