import { decide, get } from "./api.js";
import { button, cell, element, heading, percent, table } from "./dom.js";
import { editor, player } from "./player.js";

const skipped = new Set();
const lineKey = ({ recording_id, line }) => `${line} ${recording_id}`;

function results(check) {
  const row = (name, { measured, interval, estimated }) => [
    cell(name),
    cell(percent(measured), "number"),
    cell(interval?.map(percent).join(" to ") ?? "–", "number"),
    cell(percent(estimated), "number"),
  ];
  const headings = ["Measured", "95% interval", "Estimated"].map((name) => heading(name, "number"));
  const rows = [row("Label error", check.label_error), row("Wrong lines", check.wrong_lines)];
  return table([heading(`${check.answers} checked`), ...headings], rows);
}

export async function spotCheckView(_view, _query, refresh) {
  const check = await get("spot-check");
  const line = check.lines.find((each) => !skipped.has(lineKey(each)));
  if (!line) return { content: [element("p", {}, "No more lines are left to check."), results(check)] };

  const { audio, play } = player(line.recording_id, "Audio of this line");
  const target = { version: check.version, recording_id: line.recording_id, line: line.line, is_spot_check: true };
  const answer = (fields) => decide({ ...target, ...fields }).then((isSaved) => isSaved && refresh());
  const keys = {
    " ": () => play(line.start, line.end),
    a: () => answer({ action: "keep" }),
    c() {
      const save = (corrected_text) => answer({ action: "correct", corrected_text });
      const box = editor(line.text, save, refresh);
      buttons.replaceChildren(box, button("Save", "Enter", () => save(box.value)));
      box.focus();
    },
    d: () => answer({ action: "drop" }),
    s: () => skipped.add(lineKey(line)) && refresh(),
  };
  const labels = { " ": "Play", a: "Right", c: "Correct it", d: "All wrong", s: "Cannot tell" };
  const buttons = element(
    "div",
    { class: "row" },
    Object.entries(labels).map(([key, label]) => button(label, key.trim() || "space", keys[key])),
  );
  audio.hidden = true;
  const content = [
    element("p", { class: "faint" }, "These are kept lines, drawn at random and shown without their scores. Is this what is said?"),
    element("div", { class: "card" }, element("p", { class: "words", dir: "auto" }, line.text), audio, buttons),
    results(check),
  ];
  return { content, keys, onShown: keys[" "] };
}
