// Keeps a page current: fetches it again, and changes only the nodes that differ, so that the
// scroll position, the selection and what is unfolded all stay. Pages are complete without this.
"use strict";

function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if ("unfold" in fresh.dataset && !("unfold" in old.dataset)) old.open = true;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const named = new Map([...old.children].map((child) => [child.id, child]));
  const children = [...fresh.childNodes];
  children.forEach((child, place) => {
    const same = child.id && named.get(child.id);
    while (same?.parentNode === old && old.childNodes[place] !== same) old.childNodes[place].remove();
    const there = old.childNodes[place] ?? null;
    if (there && there.id === child.id) morph(there, child);
    else old.insertBefore(child, there);
  });
  while (old.childNodes.length > children.length) old.lastChild.remove();
}

async function refresh(main) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
  if (response.status === 401) return location.reload();
  if (response.status >= 500) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const page = document.documentElement;
  const following = scrollY > 0 && scrollY + innerHeight > page.scrollHeight - 40;
  morph(main, fresh.querySelector("main"));
  if (following && main.querySelector(".timeline")) scrollTo(0, page.scrollHeight);
}

async function keepCurrent(main) {
  while (main.dataset.every) {
    await new Promise((wake) => setTimeout(wake, main.dataset.every * 1000));
    if (document.hidden) continue;
    const failed = await refresh(main).then(() => false, () => true);
    document.body.classList.toggle("offline", failed);
  }
}

keepCurrent(document.querySelector("main"));
