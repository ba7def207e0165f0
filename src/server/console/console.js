// Every page works without this script. It adds the copy buttons, and keeps the part with the id "live" fresh.
const REFRESH_MILLISECONDS = 10000;
const PENDING_MILLISECONDS = 2000;

document.documentElement.classList.add("scripted");

// The clipboard's own interface needs HTTPS, which many consoles lack.
document.addEventListener("click", ({ target }) => {
  if (!target.matches("button.copy")) return;
  getSelection().selectAllChildren(target.parentNode.querySelector("code"));
  if (document.execCommand("copy")) target.textContent = "Copied";
});

async function refresh() {
  let trouble = "unreachable";
  try {
    const signal = AbortSignal.timeout(REFRESH_MILLISECONDS);
    const page = location.origin + location.pathname + location.search;
    const response = await fetch(page, { signal, headers: { accept: "text/html" } });
    if (response.redirected || response.status == 401 || response.status == 403) {
      trouble = "signed-out";
    } else if (response.ok) {
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      update(document.getElementById("live"), fresh.getElementById("live"));
      trouble = null;
    } else {
      trouble = "failing";
    }
  } catch {}
  for (const warning of document.querySelectorAll(".trouble")) warning.hidden = warning.id != trouble;
  document.getElementById("live").classList.toggle("stale", trouble != null);
  schedule();
}

// Only what differs is replaced, so that the focus, a selection and a half-filled form stay.
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName != fresh.nodeName || old.nodeType != Node.ELEMENT_NODE) return old.replaceWith(fresh.cloneNode(true));
  if (old.matches("details[open]")) return;
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const children = [...old.childNodes];
  fresh.childNodes.forEach((child, index) => {
    if (index < children.length) update(children[index], child);
    else old.append(child.cloneNode(true));
  });
  for (const child of children.slice(fresh.childNodes.length)) child.remove();
}

function schedule() {
  setTimeout(refresh, document.querySelector(".pending") ? PENDING_MILLISECONDS : REFRESH_MILLISECONDS);
}

if (document.getElementById("live")) schedule();
