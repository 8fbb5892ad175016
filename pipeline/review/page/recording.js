import { decide, get } from "./api.js";
import { button, clock, element, length, link, say, score, words } from "./dom.js";
import { editor, player } from "./player.js";

const LABELS = { keep: ["Keep", "a"], drop: ["Drop", "d"], correct: ["Correct", "c"], clear: ["Clear", "x"] };
const DECIDED = { keep: "Kept in review", drop: "Dropped in review", correct: "Corrected to: " };

function timeline(recording, play) {
  const share = (time) => `${(100 * time) / recording.duration}%`;
  const stretches = recording.stretches.map(([start, end, outcome, colour]) =>
    element("span", {
      class: colour,
      title: `${clock(start)} to ${clock(end)}: ${words(outcome)}`,
      style: { left: share(start), width: share(end - start) },
    }),
  );
  const playhead = element("span", { class: "playhead" });
  const track = element("div", { class: "track", role: "img", "aria-label": "Timeline" }, stretches, playhead);
  track.addEventListener("click", (event) => {
    const { left, width } = track.getBoundingClientRect();
    play((recording.duration * (event.clientX - left)) / width);
  });
  return { track, showTime: (time) => (playhead.style.left = share(time)) };
}

function lineContent(line, act) {
  const text = line.words.map(({ text, start, is_disputed }) =>
    element(is_disputed ? "mark" : "span", { "data-start": start }, text),
  );
  const rule = line.rule && line.rule !== line.reason ? ` (rule: ${words(line.rule)})` : "";
  const facts = [
    line.end == null ? "not found in the audio" : clock(line.start),
    line.score != null && `score ${score(line.score)}`,
    line.reason ? `dropped as ${words(line.reason)}${rule}` : "kept",
    line.duplicate_of && `as in ${line.duplicate_of}`,
  ];
  const { action, corrected_text } = line.decision ?? {};
  const actions = line.actions.filter((each) => each !== "clear" || action);
  return [
    element("p", { class: "words", dir: "auto" }, text),
    element("div", { class: "faint" }, facts.filter(Boolean).join(" · ")),
    action && element("div", { class: "decision" }, DECIDED[action], action === "correct" && element("bdi", {}, corrected_text)),
    line.heard_text && element("div", { class: "faint heard" }, "Heard: ", element("bdi", {}, line.heard_text)),
    element("div", { class: "row" }, actions.map((each) => button(...LABELS[each], () => act(each)))),
  ].filter(Boolean);
}

export async function recordingView(_, query) {
  let recording = await get("recording", { id: query.id });
  const { recording_id, channel_id, version } = recording;
  let updates = 0;
  let current = Math.max(0, recording.lines.findIndex(({ line }) => line === Number(query.line)));

  const { audio, play } = player(recording_id, `Audio of ${recording_id}`, showTime);
  const { track, showTime: movePlayhead } = timeline(recording, play);
  const items = recording.lines.map((_, index) => element("li", { onclick: (event) => clicked(event, index) }));
  const wholeActions = element("div", { class: "row" });

  function showTime(time) {
    movePlayhead(time);
    document.querySelector(".is-spoken")?.classList.remove("is-spoken");
    const isHeard = ({ start, end }) => end != null && start <= time && time < end;
    const index = isHeard(recording.lines[current] ?? {}) ? current : recording.lines.findIndex(isHeard);
    const timed = [...(items[index]?.querySelectorAll("[data-start]") ?? [])];
    timed.findLast((word) => Number(word.dataset.start) <= time)?.classList.add("is-spoken");
  }

  function draw(previous) {
    recording.lines.forEach((line, index) => {
      if (JSON.stringify(line) === JSON.stringify(previous?.lines[index])) return;
      items[index].className = `line ${line.colour}`;
      items[index].replaceChildren(...lineContent(line, act));
    });
    wholeActions.replaceChildren(
      button(recording.is_dropped ? "Restore recording" : "Drop recording", "R", toggleRecording),
      button(recording.is_channel_dropped ? "Restore channel" : "Drop channel", "C", toggleChannel),
    );
  }

  async function update() {
    const number = ++updates;
    const latest = await get("recording", { id: recording_id });
    if (number !== updates) return;
    if (latest.version !== version) return location.reload();
    const previous = recording;
    recording = latest;
    draw(previous);
  }

  function select(index, shouldPlay = true) {
    if (!items[index]) return;
    items[current].removeAttribute("aria-current");
    current = index;
    items[index].setAttribute("aria-current", "true");
    items[index].scrollIntoView({ block: "nearest" });
    if (shouldPlay) play(...recording.lines[index].place);
  }

  function clicked(event, index) {
    if (!event.target.closest("button, textarea")) select(index);
  }

  function correct(line, save) {
    const item = items[current];
    const close = () => item.replaceChildren(...lineContent(recording.lines[items.indexOf(item)], act));
    const saveText = (corrected_text) => save({ corrected_text }).then((isSaved) => isSaved && close());
    const box = editor(line.decision?.corrected_text || line.text, saveText, close);
    item.querySelector(".row").replaceChildren(box, button("Save", "Enter", () => saveText(box.value)), button("Cancel", "Esc", close));
    box.focus();
  }

  function act(action) {
    const line = recording.lines[current];
    if (!line?.actions.includes(action)) return say(`This line cannot be given “${action}”.`, true);
    async function save(fields) {
      const isSaved = await decide({ version, recording_id, line: line.line, action, ...fields });
      if (isSaved) await update();
      return isSaved;
    }
    return action === "correct" ? correct(line, save) : save();
  }

  const toggle = (target, isDropped) => decide({ version, ...target, action: isDropped ? "clear" : "drop" }).then((isSaved) => isSaved && update());
  const toggleRecording = () => toggle({ recording_id }, recording.is_dropped);
  const toggleChannel = () => toggle({ channel_id }, recording.is_channel_dropped);

  function nextDropped() {
    select(recording.lines.findIndex((line, index) => index > current && line.reason && line.actions.length));
  }

  draw();
  const content = [
    element("h2", { dir: "auto" }, recording.title ?? recording.file),
    element(
      "div",
      { class: "faint" },
      element("bdi", {}, recording_id),
      ", of ",
      link("recordings", { channel: channel_id }, channel_id),
      `: ${length(recording.kept_seconds)} of ${length(recording.duration)} kept. `,
      recording.reason && `${words(recording.reason)}: ${recording.detail}`,
    ),
    wholeActions,
    element("div", { class: "player" }, track, audio),
    element("ol", { class: "lines" }, items),
    element("p", { class: "faint keys" }, "j, k: next and previous line · n: next dropped line · space: play · u: undo"),
  ];
  const keys = {
    j: () => select(current + 1),
    k: () => select(current - 1),
    n: nextDropped,
    " ": () => (audio.paused ? select(current) : audio.pause()),
    R: toggleRecording,
    C: toggleChannel,
    ...Object.fromEntries(Object.entries(LABELS).map(([action, [, key]]) => [key, () => act(action)])),
  };
  return { content, keys, update, onShown: () => select(current, "line" in query) };
}
