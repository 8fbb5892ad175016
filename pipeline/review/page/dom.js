// Elements are made only here, and a string only ever becomes a text node, so no caption can be taken for markup.
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== false && child != null));
  return node;
}

export function link(view, parameters, ...children) {
  return element("a", { href: address(view, parameters) }, element("bdi", {}, ...children));
}

export function address(view, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== "" && value != null);
  return `#${view}?${new URLSearchParams(given)}`;
}

export function button(label, key, onclick) {
  return element("button", { type: "button", onclick }, label, key && element("kbd", { "aria-hidden": true }, key));
}

export function table(headings, rows) {
  const head = element("thead", {}, element("tr", {}, headings));
  const body = element("tbody", {}, rows.map((cells) => element("tr", {}, cells)));
  const box = element("div", { class: "card scroll", tabindex: 0 }, element("table", {}, head, body));
  new ResizeObserver(() => box.classList.toggle("is-wide", box.scrollWidth > box.clientWidth + 1)).observe(box);
  return box;
}

export const cell = (content, kind) => element("td", { class: kind, dir: kind === "text" && "auto" }, content);
export const heading = (content, kind) => element("th", { class: kind }, content);
export const words = (name) => (name ?? "").replaceAll("_", " ");
export const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(2)}%`);
export const score = (value) => (value == null ? "" : value.toFixed(2));

export function length(seconds) {
  if (seconds >= 3600) return `${(seconds / 3600).toFixed(1)} h`;
  return seconds >= 60 ? `${(seconds / 60).toFixed(1)} min` : `${Math.round(seconds)} s`;
}

export function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(1).padStart(4, "0")}`;
}

export function say(text, isError = false) {
  const status = document.querySelector("#status");
  status.textContent = text;
  status.classList.toggle("is-error", isError);
}
