import { audioAddress } from "./api.js";
import { element, say } from "./dom.js";

// Plays a recording, or one span of it. `onTime` is called for each frame that is drawn while it plays.
export function player(recordingId, label, onTime = () => {}) {
  const source = audioAddress(recordingId);
  const audio = element("audio", { controls: "", preload: "auto", src: source, "aria-label": label });
  let stopAt = Infinity;

  function follow() {
    if (audio.currentTime >= stopAt) audio.pause();
    onTime(audio.currentTime);
    if (!audio.paused) requestAnimationFrame(follow);
  }

  audio.addEventListener("play", follow);
  audio.addEventListener("seeked", () => onTime(audio.currentTime));
  audio.addEventListener("pause", () => audio.paused && (stopAt = Infinity));
  audio.addEventListener("error", async () => {
    const response = await fetch(source).catch(() => null);
    if (response && !response.ok) say(await response.text(), true);
  });

  function play(start, end = Infinity) {
    audio.currentTime = start;
    stopAt = end;
    audio.play().catch(() => {}); // a browser may want a key or a click first
  }

  return { audio, play };
}

// Returns a box in which to type what is said. Enter saves it, and Escape cancels.
export function editor(text, save, cancel) {
  const box = element("textarea", { dir: "auto", rows: 2, maxlength: 1000, "aria-label": "What is said" }, text);
  box.addEventListener("keydown", (event) => {
    if (event.isComposing) return; // Enter also ends a word in a Chinese or Japanese input method
    if (event.key === "Escape") cancel();
    if (event.key !== "Enter") return;
    event.preventDefault();
    save(box.value.trim());
  });
  return box;
}
