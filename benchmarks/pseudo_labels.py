"""Pseudo-label a trial without its captions, and compare the aligner's check with Granary's filter rules."""

import argparse
import json
from pathlib import Path

import pyarrow.parquet as pq
from label_error import describe, score
from machine_trial import without_captions
from rapidfuzz.distance import Levenshtein
from timing import OWSMITH, hardware, timed

from owsmith.pipeline.text.hallucinations import is_stock_phrase

# Granary's published limits. Its own list of stock phrases is replaced by ours.
MIN_DISTINCT_WORD_SHARE, MAX_WORD_CHARACTERS, SECONDS_RANGE = 0.4, 25, (0.1, 40)


def passes_granary(line: dict) -> bool:
    words, seconds = line["text"].split(), line["caption_end"] - line["caption_start"]
    if not words or max(map(len, words)) >= MAX_WORD_CHARACTERS or is_stock_phrase(line["text"]):
        return False
    return len(set(words)) > MIN_DISTINCT_WORD_SHARE * len(words) and SECONDS_RANGE[0] <= seconds <= SECONDS_RANGE[1]


def transcript_error(trial: Path, lines: list[dict], dropped: list[dict]) -> tuple[float, float]:
    """Return the teacher's error on the speech outside the `dropped` lines, and that speech's share."""
    edits = length = whole = 0
    for name, video in json.loads((trial / "truth.json").read_bytes()).items():
        gaps = [(line["caption_start"], line["caption_end"]) for line in dropped if line["recording_id"] == name]
        units = [unit for unit in video["units"] if not any(start <= unit[0] < end for start, end in gaps)]
        text = " ".join(line["text"] for line in lines if line["recording_id"] == name and line not in dropped)
        spoken = score.tokens(" ".join(unit[2] for unit in units), video["language"])
        edits += Levenshtein.distance(spoken, score.tokens(text, video["language"]))
        length += len(spoken)
        whole += len(score.tokens(" ".join(unit[2] for unit in video["units"]), video["language"]))
    return edits / length, length / whole


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", type=Path, help="a generated suite")
    parser.add_argument("out", type=Path)
    parser.add_argument("--teachers", nargs="+", default=["openai/whisper-large-v3-turbo", "openai/whisper-small"])
    parser.add_argument("--targets", nargs="*", default=[])
    parser.add_argument("--conditions", nargs="+", default=[])
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    print(hardware())
    trial = arguments.out
    if not trial.exists():
        without_captions(arguments.trial, trial, arguments.conditions, arguments.limit)
    for teacher in arguments.teachers:
        for target in ("auto", *arguments.targets):
            corpus = trial / f"{Path(teacher).name}-{target}"
            options = ["--pseudo-label", teacher, "--max-label-error", target, "--evidence", trial / "evidence"]
            timing = timed(*OWSMITH, "build", trial / "raw", "--out", corpus, *options)
            manifest = json.loads((corpus / "manifest.json").read_bytes())["seconds"]
            kept = manifest["kept"] / (sum(manifest.values()) - manifest.get("no_speech", 0))
            print(f"{teacher}, {target}: {describe(trial, corpus)}; {kept:.0%} of the seconds; {timing.seconds:.0f} s")
        lines = pq.read_table(corpus / "ledger/lines").to_pylist()
        for name, dropped in (
            ("unfiltered", []),
            ("by Granary's rules", [it for it in lines if not passes_granary(it)]),
        ):
            error, share = transcript_error(trial, lines, dropped)
            print(f"{teacher}, {name}: true {error:.2%}, on {share:.1%} of the speech", flush=True)
