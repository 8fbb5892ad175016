"""Make the data of the curation experiment: Czech videos with YODAS's share of caption faults, and two test sets."""

import json
import random
import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import pyarrow.parquet as pq
from timing import SHARED

from owsmith.schemas.units import WINDOW_SECONDS

sys.path.insert(0, str(SHARED / "trial"))
import dialogue
import make

_FIRST_TEST_VIDEOS = 4  # those that the training set leaves over are held out too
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


def _media_path(work: Path, video: str) -> str:
    (path,) = (path for path in (work / "raw").glob(f"{video}.*") if len(path.suffixes) == 1)
    return str(path)


def write_transcripts(work: Path, corpus: str) -> None:
    """List a corpus's transcribed lines in a manifest of its name. Together they span all of their windows' audio.

    `train` packs a manifest into full windows, as it does the raw and the true labels. The corpus's own windows end
    at each dropped line, so equal steps on them would be less audio.
    """
    lines = []
    for shard in sorted((work / corpus / "data/train").rglob("*.parquet")):
        columns = ["recording_id", "start", "duration", "segments", "language"]
        for row in pq.read_table(shard, columns=columns, filters=[("task", "=", "asr")]).to_pylist():
            cuts = [(before["end"] + after["start"]) / 2 for before, after in pairwise(row["segments"])]
            line = {"path": _media_path(work, row["recording_id"]), "language": row["language"]}
            for segment, (start, end) in zip(row["segments"], pairwise([0, *cuts, row["duration"]]), strict=True):
                times = {"start": round(row["start"] + start, 3), "duration": round(end - start, 3)}
                lines.append(line | times | {"text": segment["text"]})
    write_manifest(work / f"{corpus}.jsonl", lines)


def write_data(work: Path, seed: int) -> None:
    """Write raw/, truth.json, and the manifests true.jsonl, scenes.jsonl and speakers.jsonl."""
    rng, folder = random.Random(seed), SHARED / "data/dialogue"
    groups = dialogue.recordings(folder, rng)
    held_out = [clip for clips in islice(groups, _FIRST_TEST_VIDEOS) for clip in clips]
    write_manifest(work / "speakers.jsonl", (clip for clip in shared_clips("world") if clip["language"] == "cs"))
    test_texts = {clip["text"] for clip in held_out}
    texts = [clip["text"] for clip in shared_clips("dialogue") if len(clip["text"]) <= 100]
    (work / "raw").mkdir()
    truth, true_lines, captions = {}, [], set()
    for condition, clips in zip(CONDITIONS, groups, strict=False):
        video, own_texts = dialogue.assemble(clips, rng), {clip["text"] for clip in clips}
        video.condition, lines = condition, _true_lines(video)
        video.pool = [text for text in texts if text not in own_texts and text not in test_texts]
        _plant_fault(video, clips, rng)
        name, truth_of_video = make.save(video, work / "raw", rng)
        truth[name] = truth_of_video
        true_lines += [line | {"path": _media_path(work, name)} for line in lines]
        captions.update(cue.text for cue in video.cues)
    held_out += [clip for clips in groups for clip in clips if clip["text"] not in captions]
    write_manifest(work / "scenes.jsonl", _joined([clip | {"path": str(folder / clip["path"])} for clip in held_out]))
    write_manifest(work / "true.jsonl", true_lines)
    (work / "truth.json").write_text(json.dumps(truth, ensure_ascii=False), encoding="utf-8")
