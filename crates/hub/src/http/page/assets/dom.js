// Building elements, and updating the displayed ones in place. No text is ever parsed as markup.

/** @typedef {Node | string | number | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

const SVG_TAGS = ["svg", "polyline", "polygon"];

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function make(tag, attributes, ...children) {
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(selector, type) {
  const found = document.querySelector(selector);
  if (found instanceof type) return found;
  throw new Error(`the page has no ${selector}`);
}

/**
 * @param {Node} node
 * @returns {string}
 */
function identity(node) {
  return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function update(shown, wanted) {
  if (shown instanceof Element && wanted instanceof Element) {
    for (const name of shown.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
    reconcile(shown, [...wanted.childNodes]);
  } else if (shown.nodeValue !== wanted.nodeValue) {
    shown.nodeValue = wanted.nodeValue;
  }
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function reconcile(parent, wanted) {
  const spare = [...parent.childNodes];
  const kept = wanted.map((node) => {
    const index = spare.findIndex((shown) => identity(shown) === identity(node));
    if (index < 0) return node;
    const [shown] = spare.splice(index, 1);
    update(shown, node);
    return shown;
  });
  for (const node of spare) node.remove();
  kept.forEach((node, index) => {
    const there = parent.childNodes[index] ?? null;
    if (there !== node) parent.insertBefore(node, there);
  });
}

/**
 * Changes only what differs, so that the focus and any selection outlast a live update.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function show(parent, wanted) {
  const focused = document.activeElement;
  reconcile(parent, wanted);
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/**
 * @param {string} name
 * @param {string[]} titles
 * @param {Element[]} rows
 * @returns {Element}
 */
export function table(name, titles, rows) {
  const head = make("tr", {}, ...titles.map((title) => make("th", { scope: "col" }, title)));
  const parts = [make("thead", {}, head), make("tbody", {}, ...rows)];
  const whole = make("table", { "aria-label": name }, ...parts);
  return make("div", { class: "panel", "data-key": name }, whole);
}

/**
 * @param {string} key
 * @param {Child[][]} cells The first cell is the row's header.
 * @returns {Element}
 */
export function row(key, [first, ...cells]) {
  const rest = cells.map((cell) => make("td", {}, ...cell));
  return make("tr", { "data-key": key }, make("th", { scope: "row" }, ...first), ...rest);
}

/** @type {Record<string, string>} */
const TONES = {
  connected: "good",
  ready: "good",
  ok: "good",
  done: "good",
  active: "good",
  pending: "doubt",
  running: "doubt",
  reconnecting: "doubt",
  changing: "doubt",
  progressing: "doubt",
  denied: "doubt",
  disconnected: "bad",
  failed: "bad",
  degraded: "bad",
  lost: "bad",
};

/**
 * @param {string} state
 * @returns {string}
 */
export function tone(state) {
  return TONES[state] ?? "quiet";
}

/**
 * @param {string} state
 * @param {string} [words]
 * @returns {Element}
 */
export function badge(state, words = state) {
  return make("span", { class: `state ${tone(state)}` }, words);
}

/**
 * @param {string} title
 * @param {Child[]} parts
 * @returns {Element}
 */
export function advice(title, ...parts) {
  return make("div", { class: "panel advice" }, make("h2", {}, title), ...parts);
}

/**
 * Returns a button that sets one parameter of the view. The button is only marked as disabled,
 * because a truly disabled button would lose the focus.
 * @param {string} label
 * @param {string} name
 * @param {string | number | null} value Null if there is nowhere to go.
 * @returns {Element}
 */
function stepper(label, name, value) {
  const step = { "data-set": name, "data-to": value ?? undefined, "aria-disabled": value === null };
  return make("button", { type: "button", ...step }, label);
}

/**
 * Returns the buttons of a list that goes back in time.
 * @param {URLSearchParams} query
 * @param {string | null} older The time at which the next screenful starts, if there is one.
 * @param {Child[]} notes
 * @returns {Element}
 */
export function timePager(query, older, ...notes) {
  const latest = stepper("Latest", "until", query.has("until") ? "" : null);
  return make(
    "div",
    { class: "pager", "data-key": "pager" },
    latest,
    stepper("Older", "until", older),
    ...notes,
  );
}

/** @typedef {{total: number, offset: number, step: number}} Screenful */

/**
 * @param {Screenful} screenful
 * @returns {Element}
 */
export function pager({ total, offset, step }) {
  if (total === 0) return make("p", { class: "quiet" }, "Nothing matches the filter.");
  const end = Math.min(offset + step, total);
  const range = `${(offset + 1).toLocaleString()} to ${end.toLocaleString()}`;
  return make(
    "div",
    { class: "pager", "data-key": "pager" },
    make("span", { class: "quiet" }, `${range} of ${total.toLocaleString()}`),
    total > step && stepper("Previous", "offset", offset > 0 ? Math.max(offset - step, 0) : null),
    total > step && stepper("Next", "offset", end < total ? end : null),
  );
}
