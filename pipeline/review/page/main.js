import { get, undo } from "./api.js";
import { say } from "./dom.js";
import { listView, overviewView } from "./lists.js";
import { recordingView } from "./recording.js";
import { spotCheckView } from "./spot-check.js";

// Each view resolves to its `content`, and may add `keys`, `onShown`, and an `update` that is cheaper than drawing it anew.
const VIEWS = new Map([
  ["channels", listView],
  ["recordings", listView],
  ["lines", listView],
  ["recording", recordingView],
  ["spot-check", spotCheckView],
]);
let shown = {};
let latest = 0;

async function show() {
  const [name, parameters] = location.hash.slice(1).split("?");
  const number = ++latest;
  const view = await (VIEWS.get(name) ?? overviewView)(name, Object.fromEntries(new URLSearchParams(parameters)), show);
  if (number !== latest) return;
  shown = view;
  document.querySelector("main").replaceChildren(...view.content.filter(Boolean));
  for (const tab of document.querySelectorAll("nav a")) tab.toggleAttribute("aria-current", tab.hash === `#${name || "overview"}`);
  view.onShown?.();
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, textarea, select") || (event.key === " " && event.target.matches("button"));
  const action = { u: () => undo().then((isSaved) => isSaved && (shown.update ?? show)()), ...shown.keys }[event.key];
  if (!action || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
window.addEventListener("hashchange", () => (say(""), show()));
window.addEventListener("focus", () => shown.update?.()); // another tab may have decided something
window.addEventListener("unhandledrejection", (event) => say(event.reason.message, true));

show();
document.querySelector("#name").textContent = (await get("overview")).name;
