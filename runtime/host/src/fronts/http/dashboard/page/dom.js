// Builds elements. Every string becomes a text node, so a skill's text never becomes markup.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/** Characters that would hide or reorder text, so that an operator could approve what they had not read. */
const INVISIBLE = /[\0-\x08\v-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;

/** @param {string} text */
function visible(text) {
  const name = (/** @type {string} */ found) =>
    `[U+${found.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}]`;
  return text.replaceAll("\r\n", "\n").replace(INVISIBLE, name);
}

/**
 * Sets attributes and appends children. `onNAME` adds a listener, and `--NAME` sets a CSS variable.
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, String(value));
  }
  for (const child of children.flat()) {
    if (child || child === 0) element.append(child instanceof Node ? child : visible(String(child)));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} selector One that index.html is known to match. */
export function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * The address of a page.
 * @param {string[]} path
 * @param {Record<string, string | null | undefined>} query
 */
export function route(path, query = {}) {
  const pairs = new URLSearchParams(
    Object.entries(query).flatMap(([key, value]) => (value ? [[key, value]] : [])),
  );
  return `#/${path.map(encodeURIComponent).join("/")}${String(pairs) && "?"}${pairs}`;
}

/** @typedef {"good" | "info" | "warn" | "bad" | "loud" | "plain"} Tone */

/** @param {Tone} tone @param {string} text */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, text);
}

/** @param {string} title @param {...Child} children */
export function card(title, ...children) {
  return h("section", { class: "card" }, h("h2", {}, title), ...children);
}

/** @param {Tone} tone @param {...Child} children */
export function notice(tone, ...children) {
  return h("div", { class: `notice ${tone}` }, ...children);
}

/** @param {...Child} children */
export function quiet(...children) {
  return h("p", { class: "quiet" }, ...children);
}

/** @param {string} text */
export function code(text) {
  return h("code", {}, text);
}

/** @param {string} text One of the runtime's messages, whose `quoted` parts are code. */
export function message(text) {
  return h(
    "span",
    {},
    text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part)),
  );
}

/** @param {string} href @param {string} text @param {boolean} isChosen */
export function chip(href, text, isChosen) {
  return h("a", { class: "chip", href, "aria-current": isChosen }, text);
}

/** @param {[string, Child][]} pairs Those with no value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => (Array.isArray(value) ? value.length : value));
  return h(
    "dl",
    {},
    known.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/**
 * A table, whose rows fold into blocks on a phone.
 * @param {string[]} headings
 * @param {Child[][]} rows
 * @param {string} ifEmpty
 */
export function table(headings, rows, ifEmpty) {
  if (!rows.length) return quiet(ifEmpty);
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      headings.map((heading) => h("th", { scope: "col" }, heading)),
    ),
  );
  return h(
    "table",
    {},
    head,
    h(
      "tbody",
      {},
      rows.map((row) =>
        h(
          "tr",
          {},
          row.map((cell) => h("td", {}, cell)),
        ),
      ),
    ),
  );
}
