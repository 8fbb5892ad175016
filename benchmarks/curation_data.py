"""Make the data of the curation experiment: Czech videos with YODAS's share of caption faults, and two test sets."""

import json
import random
import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

from timing import SHARED

from owsmith.schemas.units import WINDOW_SECONDS

sys.path.insert(0, str(SHARED / "trial"))
import dialogue
import make

TEST_VIDEOS = 4
# OWSM v4 lost 7% of YODAS's hours to alignment, 17% to language ID and 32% to scores, and kept 45%.
CONDITIONS = [
    "mismatch",
    *["translated"] * 3,
    *("wrong", "missing", "condensed", "one_word", "offset"),
    *["clean"] * 7,
]
_MAX_PAUSE_SECONDS = 0.5  # a longer one may hold a line that was left out
_SECONDS_BEFORE_WORDS, _SECONDS_AFTER_WORDS = 0.1, 0.3  # the data's word times lie inside the speech


def shared_clips(folder: str) -> list[dict]:
    """Return the clips of a folder of ../shared/data, with absolute paths."""
    clips = map(json.loads, (SHARED / "data" / folder / "clips.jsonl").read_text(encoding="utf-8").splitlines())
    return [clip | {"path": str(SHARED / "data" / folder / Path(clip["path"]))} for clip in clips]


def write_manifest(path: Path, clips: Iterable[dict]) -> Path:
    """Write clips as a NeMo manifest."""
    with path.open("w", encoding="utf-8") as file:
        for number, clip in enumerate(clips):
            row = {"id": f"{path.stem}{number}", "audio_filepath": clip["path"], "text": clip["text"]}
            row |= {"lang": clip["language"], "speaker": clip.get("role") or clip.get("speaker")}
            times = {"offset": clip["start"], "duration": clip["duration"]} if "start" in clip else {}
            file.write(json.dumps(row | times, ensure_ascii=False) + "\n")
    return path


def _joined(clips: list[dict]) -> list[dict]:
    """Join the clips that follow one another in a scene into stretches of dialogue of up to 30 s."""
    joined = clips[:1]
    for clip in clips[1:]:
        last = joined[-1]
        duration = clip["start"] + clip["duration"] - last["start"]
        pause = duration - clip["duration"] - last["duration"]
        if clip["path"] == last["path"] and 0 <= pause < _MAX_PAUSE_SECONDS and duration <= WINDOW_SECONDS:
            joined[-1] = last | {"duration": duration, "text": f"{last['text']} {clip['text']}"}
        else:
            joined.append(clip)
    return joined


def _true_lines(video: make.Video) -> list[dict]:
    """Return the lines of a video that has no faults yet, at the times at which they are spoken."""
    lines = []
    for cue in video.cues:
        start = max(video.units[cue.units[0]].core_start - _SECONDS_BEFORE_WORDS, 0)
        end = min(video.units[cue.units[-1]].core_end + _SECONDS_AFTER_WORDS, len(video.audio) / make.RATE)
        lines.append({"start": round(start, 3), "duration": round(end - start, 3), "text": cue.text, "language": "cs"})
    return lines


def _plant_fault(video: make.Video, clips: list[dict], rng: random.Random) -> None:
    if video.condition == "translated":  # an English track that is tagged as Czech
        texts = [clip["translations"].get("en") for clip in clips]
        video.cues = [replace(cue, text=text, units=[]) for cue, text in zip(video.cues, texts, strict=True) if text]
    else:
        dialogue.FAULTS[video.condition](video, rng)


def write_data(work: Path, seed: int) -> None:
    """Write raw/, truth.json, and the manifests true.jsonl, scenes.jsonl and speakers.jsonl."""
    rng, folder = random.Random(seed), SHARED / "data/dialogue"
    groups = dialogue.recordings(folder, rng)
    held_out = [clip | {"path": str(folder / clip["path"])} for clips in islice(groups, TEST_VIDEOS) for clip in clips]
    write_manifest(work / "scenes.jsonl", _joined(held_out))
    write_manifest(work / "speakers.jsonl", (clip for clip in shared_clips("world") if clip["language"] == "cs"))
    test_texts = {clip["text"] for clip in held_out}
    texts = [clip["text"] for clip in shared_clips("dialogue") if len(clip["text"]) <= 100]
    (work / "raw").mkdir()
    truth, true_lines = {}, []
    for condition, clips in zip(CONDITIONS, groups, strict=False):
        video, own_texts = dialogue.assemble(clips, rng), {clip["text"] for clip in clips}
        video.condition, lines = condition, _true_lines(video)
        video.pool = [text for text in texts if text not in own_texts and text not in test_texts]
        _plant_fault(video, clips, rng)
        name, truth_of_video = make.save(video, work / "raw", rng)
        truth[name] = truth_of_video
        (media,) = (path for path in (work / "raw").glob(f"{name}.*") if len(path.suffixes) == 1)
        true_lines += [line | {"path": str(media)} for line in lines]
    write_manifest(work / "true.jsonl", true_lines)
    (work / "truth.json").write_text(json.dumps(truth, ensure_ascii=False), encoding="utf-8")
