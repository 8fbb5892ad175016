"""Write synthetic evidence for any number of recordings, with planted duplicates, without running a model."""

import gzip
import json
import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import SHARED

from owsmith.pipeline.fingerprints.audio_match import LANDMARK_DTYPE, fingerprint_to_base64
from owsmith.schemas.evidence import EVIDENCE_VERSION
from owsmith.schemas.recording import Recording
from owsmith.schemas.selection import Measured

LINES, WORDS = 140, 10  # nine minutes
SECONDS = 540
CLUSTER = 10_000  # copies of recording 0
PAIR_EVERY = 20
CHANNEL_SIZE = 10
JACCARD = 0.8
_TIMING_PATTERNS = 64


class Plan(NamedTuple):
    """Describes a synthetic corpus of `count` recordings, of which the first `cluster` are all the same."""

    folder: Path
    count: int
    seed: int
    cluster: int

    def original(self, number: int) -> int:
        """Return the number of the recording that this one copies, or its own if it is no copy."""
        if number < self.cluster:
            return 0
        return number - 1 if number % PAIR_EVERY == 1 and number > self.cluster else number

    def measured(self, number: int) -> Measured:
        name = f"video{number:07}"
        recording = Recording(
            name, f"{name}.webm", f"{name}.webm", channel_id=f"UC{number * 7919 % self.count // CHANNEL_SIZE}"
        )
        return Measured(recording, str(self.folder / f"{number % 256:02x}" / f"{name}.json.gz"))


@cache
def _vocabulary() -> tuple[np.ndarray, np.ndarray]:
    """Return LibriSpeech's words and their cumulative unigram probabilities."""
    clips = map(json.loads, (SHARED / "data/speech/clips.jsonl").read_bytes().splitlines())
    texts = (clip["text"].lower() for clip in clips if clip["set"].startswith("librispeech"))
    words, counts = zip(
        *Counter(word for text in texts for word in text.split() if word.isalpha()).items(), strict=True
    )
    return np.array(words, object), np.cumsum(counts) / sum(counts)


def words_of(plan: Plan, number: int) -> np.ndarray:
    """Return a recording's words. The copy in a pair is altered until its 5-grams have a Jaccard index of 0.8."""
    (vocabulary, cumulative), original = _vocabulary(), plan.original(number)
    words = vocabulary[np.searchsorted(cumulative, np.random.default_rng([plan.seed, original]).random(LINES * WORDS))]
    if original not in (0, number):
        changes = round(len(words) * (1 - JACCARD) / (1 + JACCARD) / 5)
        places = np.random.default_rng([plan.seed, number]).choice(len(words) // 5 - 2, changes, replace=False) * 5 + 5
        words[places] = [f"{word}x" for word in words[places]]
    return words


@cache
def _json_template(timing_seed: int, is_copy: bool) -> str:
    """Return a recording's JSON with `%s` for its texts. A copy starts later, with times off by up to a frame."""
    lengths = np.random.default_rng(timing_seed).uniform(0.12, 0.6, (LINES, WORDS))
    starts = lengths.cumsum().reshape(LINES, WORDS) - lengths + 0.25 * np.arange(LINES)[:, None] + 1
    if is_copy:
        starts += 3 + 0.02 * np.random.default_rng(0).integers(-1, 2, starts.shape)
    posterior, lines = ["eng", 0.99, 0.99], []
    for word_starts, word_ends in zip(
        starts.round(2).tolist(), (starts + 0.9 * lengths).round(2).tolist(), strict=True
    ):
        span = [round(word_starts[0] - 0.1, 2), round(word_ends[-1] + 0.1, 2)]
        alignment = {
            "span": span,
            "hypothesis": "%s",
            "words": [["%s", *times] for times in zip(word_starts, word_ends, strict=True)],
        }
        alignment |= {"char_error": 0.02, "max_local_edits": 1, "letters": 44}
        line = {"raw": "%s", "text": "%s", "cue": span, "alignment": alignment, "language": "eng"}
        lines.append(
            line | {"text_lid": posterior, "audio_lid": posterior, "whisper_scores": {"gain": 4.2, "dispute": 0.1}}
        )
    languages = dict.fromkeys(("language", "language_tagged", "language_read", "language_heard"), "eng")
    track = {"kind": "captions", "name": "a.vtt", "lines": lines} | languages
    evidence = {"duration": span[1] + 1, "tracks": [track], "version": EVIDENCE_VERSION, "audio_fingerprint": "%s"}
    return re.sub(" ", "", json.dumps(evidence))


def fingerprint_of(plan: Plan, number: int) -> str:
    """Return a fingerprint of one landmark a second. A copy starts later, with a bit changed in half of them."""
    original, landmarks = plan.original(number), np.empty(SECONDS, LANDMARK_DTYPE)
    landmarks["centiseconds"] = 100 * np.arange(SECONDS) + (300 if original != number else 0)
    landmarks["bits"] = np.random.default_rng([plan.seed, original, 1]).integers(0, 2**49, SECONDS)
    landmarks["bits"] ^= np.random.default_rng([plan.seed, number, 2]).integers(0, 2, SECONDS, np.uint64)
    return fingerprint_to_base64(landmarks.tobytes())


def write(plan: Plan, numbers: range) -> None:
    """Write the evidence files of these recordings."""
    for number in numbers:
        lines, original = words_of(plan, number).reshape(LINES, WORDS).tolist(), plan.original(number)
        texts = [part for words in lines for part in (*[" ".join(words)] * 3, *words)]
        path = Path(plan.measured(number).evidence_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            gzip.compress(
                (
                    _json_template(original % _TIMING_PATTERNS, original != number)
                    % (*texts, fingerprint_of(plan, number))
                ).encode(),
                1,
            )
        )
