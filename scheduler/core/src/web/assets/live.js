// Keeps a page fresh: fetches it again, and changes only what differs, so focus, scroll, selection and typing stay.
// Every page is whole without this script.

const TIMEOUT_MS = 8000;
const UNREACHABLE = "the coordinator cannot be reached";
/** A page that is slow to make is asked for less often: it rests this many times as long as it took. */
const REST = 4;

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function isSame(old, fresh) {
  const id = (/** @type {Node} */ node) => (node instanceof Element ? node.id : "");
  return old.nodeName === fresh.nodeName && id(old) === id(fresh);
}

/** @param {Node} node */
function isTypedIn(node) {
  return node instanceof HTMLSelectElement || (node instanceof HTMLInputElement && node.type !== "hidden");
}

/**
 * Makes `old` look like `fresh`, whose children it may take.
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (old.isEqualNode(fresh) || isTypedIn(old)) return;
  if (old instanceof Text && fresh instanceof Text) {
    // Appending keeps a selection in a log that grows.
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
  } else if (old instanceof Element && fresh instanceof Element) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    morphChildren(old, fresh);
  }
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function morphChildren(old, fresh) {
  const spare = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const index = spare.findIndex((candidate) => isSame(candidate, child));
    const [kept] = index < 0 ? [] : spare.splice(index, 1);
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  for (const child of spare) child.remove();
  let place = old.firstChild;
  for (const child of wanted) {
    if (child === place) place = place.nextSibling;
    else old.insertBefore(child, place);
  }
}

/** @param {Document} fresh */
function show(fresh) {
  const focused = document.activeElement;
  const log = document.getElementById("log");
  const follows = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 8;
  for (const id of ["main", "as-of"]) {
    const [old, next] = [document.getElementById(id), fresh.getElementById(id)];
    if (old && next) morph(old, next);
  }
  document.title = fresh.title;
  // A row that has moved loses the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  if (follows) showEndOfLog();
}

function showEndOfLog() {
  const log = document.getElementById("log");
  if (log) log.scrollTop = log.scrollHeight;
}

/**
 * What is on screen must not pass for the present once it cannot be read again.
 * @param {string | null} why
 */
function markStale(why) {
  const banner = document.getElementById("stale");
  if (!banner) return;
  const text = why ? `Not live: ${why}. This page is ${document.getElementById("as-of")?.textContent}.` : "";
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !why;
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const isOurs = response.ok && fresh.getElementById("as-of");
    if (isOurs) show(fresh);
    // An answer that is no page of ours is a proxy's.
    const problem = fresh.getElementById("problem")?.textContent ?? `${UNREACHABLE} (${response.status})`;
    markStale(isOurs ? null : problem);
  } catch {
    markStale(UNREACHABLE);
  }
}

/**
 * Ends early when the tab comes back into view.
 * @param {number} ms
 */
function pause(ms) {
  return new Promise((resolve) => {
    document.onvisibilitychange = resolve;
    setTimeout(resolve, ms);
  });
}

async function keepFresh() {
  const everyMs = () => Number(document.getElementById("main")?.dataset.everyMs ?? 0);
  let tookMs = 0;
  while (everyMs() > 0) {
    await pause(Math.max(everyMs(), Math.min(REST * tookMs, TIMEOUT_MS)));
    if (document.hidden) continue;
    const began = performance.now();
    await refresh();
    tookMs = performance.now() - began;
  }
}

/**
 * A form that is sent twice acts once. One that was come back to is meant anew.
 * @param {PageTransitionEvent} event
 */
function onReturn(event) {
  if (!event.persisted) return;
  const round = document.querySelector("input[name=round]");
  if (round instanceof HTMLInputElement) round.value = String(Date.now());
  // Any other page is as old as when it was left.
  else refresh();
}

addEventListener("pageshow", onReturn);
showEndOfLog();
keepFresh();
