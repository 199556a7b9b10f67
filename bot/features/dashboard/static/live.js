// Keeps a page current: fetches it again, and changes only the nodes that differ, so that the
// focus, the selection, what is scrolled or unfolded and what has been typed all stay. Pages are
// complete without this.
"use strict";

const PAUSE_AFTER_MOVE = 800; // milliseconds for which a button that has moved takes no click
// What a form acts on. Its seal and its press may differ at each fetch.
const SUBJECT = "input[type=hidden]:not([name=seal], [name=press]), button";
const moved = new WeakMap();

// Says what a node stands for. Only nodes that stand for the same thing are made into each other,
// so a form never comes to act on another request, and a row's link never leads elsewhere.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const part = (each, ...names) => names.map((name) => each.getAttribute(name));
  let marks = part(node, "name", "formaction");
  if (node.id) marks = [node.id];
  else if (node.matches("button")) marks.push(node.value, node.textContent);
  else if (node.matches("form")) marks = [...part(node, "action"), ...subject(node)];
  else if (node.matches("li, tr")) marks = subject(node.querySelector("form") ?? node);
  else marks.push(node.classList[0]);
  return JSON.stringify([node.nodeName, ...marks]);
}

function subject(node) {
  if (!node.matches("form")) return [node.querySelector("a")?.getAttribute("href")];
  return [...node.querySelectorAll(SUBJECT)].map((each) => each.value);
}

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return rewrite(old, fresh.data);
  if ("unfold" in fresh.dataset && !("unfold" in old.dataset)) old.open = true;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const spare = new Map();
  for (const child of old.childNodes) {
    const key = identity(child);
    (spare.get(key) ?? spare.set(key, []).get(key)).push(child);
  }
  const children = [...fresh.childNodes].map((child) => {
    const same = spare.get(identity(child))?.shift();
    if (same) morph(same, child);
    return same ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  arrange(old, children);
}

// Text that only grows, as an answer does, keeps what is selected in it.
function rewrite(node, text) {
  if (!text.startsWith(node.data)) node.data = text;
  else if (text !== node.data) node.appendData(text.slice(node.length));
}

// Moving a node takes its focus and its selection away, so others go round the one that has them.
function arrange(parent, children) {
  const holding = (node) => children.find((child) => child.contains(node));
  const fixed = holding(document.activeElement) ?? holding(getSelection().anchorNode);
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next || child === fixed) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}

// Notes each button that a change brings or shifts. Whoever clicks it at once meant another.
function watchingButtons(main, change) {
  const buttons = () => [...main.querySelectorAll("form[method=post i] button")];
  const top = (button) => button.getBoundingClientRect().top;
  const before = new Map(buttons().map((button) => [button, top(button)]));
  change();
  for (const button of buttons()) {
    if (!(Math.abs(top(button) - before.get(button)) < 8)) moved.set(button, performance.now());
  }
}

function holdBackClick(event) {
  const since = performance.now() - moved.get(event.target.closest("button"));
  if (event.detail && since < PAUSE_AFTER_MOVE) event.preventDefault();
}

// While the pointer rests on a button that acts, that button must stay where it is. One that a
// new page has put under a pointer at rest holds nothing up.
let pointed = null;

function notePointer(event) {
  pointed = event.pointerType === "touch" ? null : event.target.closest("form[method=post i] button");
}

async function refresh(main) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
  if (response.status === 401) return location.reload();
  if (response.status >= 500) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (pointed?.matches(":hover")) return;
  const page = document.documentElement;
  const isReading = main.contains(document.activeElement) || !getSelection().isCollapsed;
  const following = !isReading && scrollY > 0 && scrollY + innerHeight > page.scrollHeight - 40;
  watchingButtons(main, () => {
    morph(main, fresh.querySelector("main"));
    if (following && main.querySelector(".timeline")) scrollTo(0, page.scrollHeight);
  });
}

async function keepCurrent(main) {
  main.addEventListener("click", holdBackClick);
  main.addEventListener("pointermove", notePointer);
  while (main.dataset.every) {
    await new Promise((wake) => setTimeout(wake, main.dataset.every * 1000));
    if (document.hidden) continue;
    const failed = await refresh(main).then(() => false, () => true);
    document.body.classList.toggle("offline", failed);
  }
}

keepCurrent(document.querySelector("main"));
