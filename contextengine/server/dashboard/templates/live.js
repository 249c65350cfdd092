// Replaces the report every few seconds, unless the reader is in the middle of something.
const status = document.getElementById("status");
const busy = () =>
  document.hidden || !getSelection().isCollapsed || document.querySelector("main :focus-visible, main .bar:hover");

async function refresh() {
  const response = await fetch(location.href);
  if (response.status === 401) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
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
    if (now && old.dataset.read) now.dataset.read = "yes";
  }
  for (const [old, down, across] of kept) document.getElementById(old.id)?.scrollTo(across, down);
  scrollTo(scrollX, top);
}

async function poll() {
  try {
    if (!busy()) await refresh();
    status.textContent = status.className = "live";
  } catch {
    status.textContent = status.className = "offline";
  }
  setTimeout(poll, 3000);
}

addEventListener("click", ({ target }) => target.closest("details.trace")?.setAttribute("data-read", "yes"));
setTimeout(poll, 3000);
