// Builds elements. Strings always become text nodes: no module parses HTML, and the page's policy forbids it.

/** An element, as in `el("a.button", {href, onclick}, "Open")`. The attributes are optional. Empty children are left out. */
export const el = (selector, ...content) => build("http://www.w3.org/1999/xhtml", selector, content);
export const svg = (selector, ...content) => build("http://www.w3.org/2000/svg", selector, content);

function build(namespace, selector, content) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElementNS(namespace, tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style")
      Object.assign(node.style, value); // The policy forbids the attribute.
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, content);
}

/** Replaces the node's children. */
export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

export const icon = (name) => svg("svg.icon", { "aria-hidden": "true" }, svg("use", { href: `#icon-${name}` }));
export const button = (label, onclick, kind = "plain") => el(`button.${kind}`, { type: "button", onclick }, label);

/** A link that opens in a new tab, or only its label unless the address is a web or mail address. */
export function externalLink(address, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(address) || !URL.canParse(address)) return el("span", label);
  const { href } = new URL(address);
  return el("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}

/** Has screen readers say this. */
export function announce(text) {
  document.getElementById("announcer").textContent = text;
}

export const pageHeader = (title, ...actions) =>
  el("header.page-header", el("h1", { tabindex: -1, dir: "auto" }, title), el("div.actions", actions));

export const waitingState = (text = "Loading…") => el("p.waiting", { role: "status" }, el("span.spinner"), text);

export const emptyState = (iconName, title, ...text) =>
  el("div.state", el("span.state-icon", icon(iconName)), el("h2", title), el("p", text));

export function errorState(error, ...actions) {
  const reference = error.requestId && el("small", `Request ${error.requestId}`);
  const message = error.message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
  return el("div.error", { role: "alert" }, icon("alert"), el("p", message, reference), actions);
}

/** Shows a waiting state in `node`, then what `render` resolves to, or its error and a way to try again. */
export async function load(node, render) {
  const waiting = waitingState();
  fill(node, waiting);
  const content = await render().catch((error) =>
    errorState(
      error,
      button("Try again", () => load(node, render)),
    ),
  );
  if (waiting.parentNode === node) fill(node, content); // Otherwise a later load has taken over.
}

/** Calls `check` at intervals while the tab is visible, until `signal` aborts. A failure waits for the next call. */
export async function poll(seconds, signal, check) {
  while (!signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (!signal.aborted && !document.hidden) await check().catch(() => {});
  }
}

export const select = (label, options, onchange) =>
  el(
    "select",
    { "aria-label": label, onchange },
    options.map(([value, text]) => el("option", { value }, text)),
  );
