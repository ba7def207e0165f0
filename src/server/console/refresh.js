// Replaces the overview with a fresh copy, and says so if the daemon does not answer.
const REFRESH_MILLISECONDS = 10000;

async function refresh() {
  const warning = document.getElementById("unreachable");
  try {
    const response = await fetch(location.origin, { signal: AbortSignal.timeout(REFRESH_MILLISECONDS) });
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    show(fresh.getElementById("live"));
    warning.hidden = true;
  } catch {
    warning.hidden = false;
  }
  document.getElementById("live").classList.toggle("stale", !warning.hidden);
  setTimeout(refresh, REFRESH_MILLISECONDS);
}

// Someone who uses the keyboard keeps their place.
function show(fresh) {
  const old = document.getElementById("live");
  const focused = [...old.querySelectorAll("a")].indexOf(document.activeElement);
  old.replaceWith(fresh);
  fresh.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
}

setTimeout(refresh, REFRESH_MILLISECONDS);
