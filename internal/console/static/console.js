// Live updates, the stale notice and the theme switch. Every page and form also works without this script.
"use strict";

// A page asks for itself again instead of holding a stream, so that open tabs use no connection between two updates.
const requestTimeout = 15000;
const longestPause = 30000;
// A browser opens six connections to a host. Tabs share fewer than that for updates, so a click never has to wait.
const connectionsForUpdates = 3;

function keyOf(element) {
  const name = element.id || element.dataset.key || element.getAttribute("href") || element.className;
  return `${element.tagName} ${name}`;
}

function copyAttributes(target, source) {
  for (const name of new Set([...target.getAttributeNames(), ...source.getAttributeNames()])) {
    const value = source.getAttribute(name);
    if (name === "open" || value === target.getAttribute(name)) continue;
    if (value === null) target.removeAttribute(name);
    else target.setAttribute(name, value);
  }
}

// patch makes an element equal to its new version, and keeps the elements that both have. So the focus, scroll positions,
// typed text and open details stay as the user left them.
function patch(current, next) {
  if (current.matches("input") || (current.matches("select") && current === document.activeElement)) return;
  if (current.isEqualNode(next)) return;
  copyAttributes(current, next);
  const unused = Map.groupBy(current.children, keyOf);
  const wanted = [...next.childNodes].map((node) => {
    const kept = node instanceof Element && unused.get(keyOf(node))?.shift();
    if (kept) patch(kept, node);
    return kept || node;
  });
  const keep = new Set(wanted);
  for (const node of [...current.childNodes]) {
    if (!keep.has(node)) node.remove();
  }
  let position = current.firstChild;
  for (const node of wanted) {
    if (node === position) position = node.nextSibling;
    else current.insertBefore(node, position);
  }
}

// fetchPage returns the page as the server has it now, or throws an error that says why it cannot.
async function fetchPage() {
  let response, text;
  try {
    response = await fetch(location.href, {
      headers: { "Kdumgr-Refresh": "1" },
      cache: "no-store",
      redirect: "manual",
      signal: AbortSignal.timeout(requestTimeout),
    });
    text = await response.text();
  } catch {
    throw new Error("The server does not answer. Trying again.");
  }
  if (response.type === "opaqueredirect" || response.status === 401) {
    throw new Error("Your session has ended. Reload the page to sign in.");
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response.status >= 500 || response.status === 429 || !page.getElementById("as-of")) {
    const cause = page.querySelector(".problem .text")?.textContent ?? `status ${response.status}`;
    throw new Error(`The server cannot update it (${cause}). Trying again.`);
  }
  return page;
}

function withSharedConnection(action) {
  const name = `kdumgr-update-${Math.floor(Math.random() * connectionsForUpdates)}`;
  return navigator.locks ? navigator.locks.request(name, action) : action();
}

// showStale shows the notice with a reason, or hides it if there is none.
function showStale(reason) {
  const notice = document.getElementById("stale");
  const asOf = document.getElementById("as-of").textContent;
  const text = reason ? `This page is stale: it shows the state at ${asOf}. ${reason}` : "";
  // A screen reader announces each change of the text.
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = !reason;
  document.body.classList.toggle("stale", Boolean(reason));
}

function keepUpdated(main) {
  let timer;
  let busy = false;

  async function update() {
    clearTimeout(timer);
    if (busy || document.hidden || !main.dataset.refresh) return;
    busy = true;
    let pause = 0;
    try {
      const started = performance.now();
      const page = await withSharedConnection(fetchPage);
      // A page that is slow to make is asked for less often.
      pause = Math.min(5 * (performance.now() - started), longestPause);
      const focused = document.activeElement;
      patch(main, page.getElementById("main"));
      // An element that has moved among its siblings has lost the focus.
      if (focused !== document.activeElement) focused.focus({ preventScroll: true });
      document.title = page.title;
      showStale("");
    } catch (error) {
      showStale(error.message);
    }
    busy = false;
    timer = setTimeout(update, Math.max(pause, Number(main.dataset.refresh)));
  }

  timer = setTimeout(update, Number(main.dataset.refresh));
  document.addEventListener("visibilitychange", update);
  addEventListener("online", update);
}

// A plan is for the options that it was made with, so it cannot be confirmed once they have been edited.
function guardPlan(options) {
  const confirm = document.querySelector("#confirm button");
  const valuesOf = () => new URLSearchParams(new FormData(options)).toString();
  const planned = valuesOf();
  options.addEventListener("input", () => {
    if (!confirm) return;
    confirm.disabled = valuesOf() !== planned;
    document.getElementById("outdated").hidden = !confirm.disabled;
  });
}

const themes = ["auto", "light", "dark"];

function offerThemes(button) {
  const root = document.documentElement;
  const showName = () => (button.textContent = `Theme: ${root.dataset.theme}`);
  button.addEventListener("click", () => {
    root.dataset.theme = themes[(themes.indexOf(root.dataset.theme) + 1) % themes.length];
    showName();
    localStorage.setItem("theme", root.dataset.theme);
  });
  showName();
  button.hidden = false;
}

function focusSearchOnSlash(event) {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
}

// The theme is set before the page is drawn, so that the other one does not flash.
try {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "auto";
} catch {
  // The browser blocks storage.
  document.documentElement.dataset.theme = "auto";
}

addEventListener("keydown", focusSearchOnSlash);
addEventListener("DOMContentLoaded", () => {
  for (const [id, start] of [["main", keepUpdated], ["options", guardPlan], ["theme", offerThemes]]) {
    const element = document.getElementById(id);
    if (element) start(element);
  }
});
