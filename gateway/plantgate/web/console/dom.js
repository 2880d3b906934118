// Everything reaches the page through these, as text nodes and attributes. Nothing is ever parsed as markup.

const SVG = new Set(["svg", "path"]);

/** h("button.primary", { onclick }, "Text"). The attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(rest));
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...present(children));
}

const drawn = new WeakMap();

/** Redraw only when `key` has changed, so that focus, a selection and a click under way survive each frame. */
export function draw(node, key, children) {
  const text = JSON.stringify(key);
  if (drawn.get(node) === text) return;
  drawn.set(node, text);
  fill(node, children());
}

/** Put these children in this order. The focus stays on the one that has it. */
export function arrange(node, children) {
  if (children.length === node.children.length && children.every((child, at) => child === node.children[at])) return;
  const focused = document.activeElement;
  fill(node, children);
  if (node.contains(focused)) focused.focus({ preventScroll: true });
}

let pointedPath = [];
addEventListener("pointermove", (event) => (pointedPath = event.pointerType === "touch" ? [] : event.composedPath()));
document.documentElement.addEventListener("pointerleave", () => (pointedPath = []));

/** Where the pointer was last moved to. Unlike `:hover`, it still holds when a new notice has pushed `node` away. */
export const pointedAt = (node) => pointedPath.includes(node);

export function table(headings, rows) {
  const heading = (text) => h(text.startsWith("#") ? "th.number" : "th", { scope: "col" }, text.replace(/^#/, ""));
  return h("table", h("thead", h("tr", headings.map(heading))), h("tbody", rows));
}

/** A list of [term, description]. */
export function facts(pairs) {
  return h(
    "dl.facts",
    present(pairs, 0).map(([term, description]) => [h("dt", term), h("dd", description)]),
  );
}

/** A row of buttons of which one is pressed. `choices` maps each value to its label. */
export function segments(label, choices, choose) {
  const buttons = new Map(
    [...choices].map(([value, text]) => [value, h("button", { type: "button", onclick: () => choose(value) }, text)]),
  );
  const node = h("div.segments", { role: "group", "aria-label": label }, [...buttons.values()]);
  const press = (chosen) => buttons.forEach((button, value) => button.setAttribute("aria-pressed", value === chosen));
  return { node, buttons, press };
}

const ICONS = {
  trip: "M8 1.5 15 14H1zM8 6v4M8 11.8v.2",
  warning: "M8 1l7 7-7 7-7-7zM8 4.8v3.7M8 10.8v.2",
  remote: "M2 2h12v12H2zM5.5 5.5l5 5M10.5 5.5l-5 5",
  recommendation: "M8 1.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM5 8h6M8.5 5.5 11 8l-2.5 2.5",
  hold: "M8 1.5a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM6.3 5.5v5M9.7 5.5v5",
  experiment: "M1 11.5h3.5v-7H8v7h3.5v-7H15",
  stop: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3zM5 8h6",
};

/** Each abnormal state has a shape of its own, so that colour is never the only signal. */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
}

export function badge(kind, text) {
  return h(`span.badge.${kind}`, icon(kind), text);
}

function present(items, depth = Infinity) {
  return items.flat(depth).filter((item) => item != null && item !== false && item !== "");
}
