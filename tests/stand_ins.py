"""Builds with stand-in models: all of the pipeline runs, in this process, except for listening to the audio.

A talk's audio is seeded noise that swells and fades, so that it has a fingerprint. Its captions are made-up words.
"""

import json
import random
import tempfile
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from apache_beam import typehints
from support import evidence_of, made_up_text, rows

from owsmith.models import hub
from owsmith.pipeline.fingerprints.audio import fingerprint_audio
from owsmith.pipeline.ingest.concatenated_audio import decode_recording
from owsmith.pipeline.measure.tracks import read_tracks
from owsmith.schemas.evidence import (
    AlignedTranslation,
    LanguagePosterior,
    Line,
    LineAlignment,
    LineScores,
    PathCost,
    Word,
)
from owsmith.schemas.recipe import UNIVERSAL_ALIGNER
from owsmith.schemas.recording import Span

LINE_SECONDS = 4


@lru_cache(maxsize=64)
def sound(seed, lines):
    rng, times = np.random.default_rng(seed), np.arange(6400) / 16_000
    pitches = rng.uniform(300, 2400, (lines * 10 + 1 + seed % 5, 6, 1))
    syllables = (np.sin(2 * np.pi * pitches * times) * rng.uniform(0, 1, pitches.shape) ** 2).sum(1) * np.hanning(6400)
    return (syllables.ravel() * 4000).astype(np.int16)


@dataclass(frozen=True)
class Talk:
    seed: int
    lines: int = 3
    words: int | None = None  # the seed of its captions, if they are not its own

    @property
    def text(self):
        return made_up_text(self.seed if self.words is None else self.words, self.lines)

    def captions(self):
        cues = (
            f"00:{LINE_SECONDS * at // 60:02}:{LINE_SECONDS * at % 60:02}.100 --> "
            f"00:{LINE_SECONDS * at // 60:02}:{LINE_SECONDS * at % 60 + 3:02}.900\n{text.capitalize()}."
            for at, text in enumerate(self.text)
        )
        return "\n\n".join(["WEBVTT", *cues]) + "\n"

    def save(self, path, language="en", **metadata):
        """Write the audio to `path`, with its captions, and an .info.json if there is any metadata."""
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, sound(self.seed, self.lines), 16_000)
        if language:
            path.with_suffix(f".{language}.vtt").write_text(self.captions())
        if metadata:
            path.with_suffix(".info.json").write_text(json.dumps({"license": "CC-BY-4.0"} | metadata))
        return path


def _line(text, span, audio):
    """Return a line that is aligned to its cue, or an unaligned one if that audio is missing or silent."""
    if span.end > audio.duration or not audio.clip(span)[-8000:].any():
        return Line(text, text, span, language="eng")
    words, rng = text.lower().rstrip(".").split(), random.Random(audio.clip(span)[:999].tobytes())
    edges = [span.start + (span.end - span.start) * (at + rng.uniform(0, 0.9)) / len(words) for at in range(len(words))]
    timed = tuple(Word(word, round(start, 3), round(start + 0.03, 3)) for word, start in zip(words, edges, strict=True))
    letters, sure = len("".join(words)), LanguagePosterior("eng", 1.0, 1.0)
    cost = PathCost(0.3, round(rng.uniform(0, 60), 1))
    alignment = LineAlignment(span, timed, " ".join(words), 0.05, 0, letters, path_cost=cost)
    return Line(text, text, span, alignment, "eng", sure, sure, LineScores(4.0, 0.0))


def measure_recording(recording, settings, files):
    tracks = [] if recording.parts else read_tracks(recording)
    with decode_recording(recording, files) as decoded:
        audio = decoded.audio
        if tracks:
            own = min(tracks, key=lambda track: track.language_tag != "eng")
            name, cues = own.name, own.cues
        else:
            name, cues = recording.id, decoded.cues()
        lines = [_line(cue.text, cue.span, audio) for cue in cues]
        marks, duration = fingerprint_audio(audio), audio.duration
    translations = [
        AlignedTranslation(track.language_tag, at, at + 1, cue.text, True, 0.99)
        for track in tracks
        if track.name != name
        for at, cue in enumerate(track.lines)
    ]
    # Speech with no caption after every second line, so that a talk has several windows.
    ends = [line.cue.end for line in lines[1::2]]
    return evidence_of(
        lines,
        duration=duration,
        name=name,
        audio_fingerprint=marks,
        translations=tuple(translations),
        uncovered=tuple(Span(end + 0.05, end + 0.15) for end in ends if end + 0.15 < duration),
        recording_id=recording.id,
        channel_id=recording.channel_id,
        digest=recording.digest,
    )


class PoolInThisProcess:
    weight_done = 0.0

    def __init__(self, size):
        self._folder = tempfile.TemporaryDirectory()
        self.size, self.scratch = size, self._folder.name

    def submit(self, function, item, weight=0.0):
        future = Future()
        try:
            future.set_result(function(item))
        except Exception as error:
            future.set_exception(error)
        return future

    def warm_up(self, *_):
        pass

    def close(self):
        self._folder.cleanup()


def skip_beam_bookkeeping(patch):
    """Skip the work that is most of a small build's time and changes no result. Builds in a subprocess keep it."""
    unchanged = SimpleNamespace(compress=lambda content, **_: content, decompress=lambda content: content)
    for name, replacement in {
        "transforms.userstate.get_dofn_specs": lambda _: (set(), set()),  # no step of ours has state or timers
        "typehints.decorators.get_signature": lru_cache(maxsize=256)(typehints.decorators.get_signature),
        "typehints.decorators.IOTypeHints._make_origin": lambda *_, **__: [],
        "internal.cloudpickle_pickler.bz2": unchanged,
        "runners.worker.statecache.get_deep_size": lambda *_: 1,
    }.items():
        patch.setattr(f"apache_beam.{name}", replacement)


@contextmanager
def stand_ins():
    """Make builds use the stand-in models, and yield a list of the names of the recordings that get measured."""
    measured = []

    def measure(recording, settings, files):
        measured.append(recording.name)
        return measure_recording(recording, settings, files)

    with pytest.MonkeyPatch.context() as patch:
        for module in ("runtime.runner", "takedown.run"):
            patch.setattr(f"owsmith.pipeline.{module}.Pool", PoolInThisProcess)
        patch.setattr("owsmith.pipeline.measure.recording.measure_recording", measure)
        patch.setattr("owsmith.models.hub.fetch", lambda *_, **__: hub._BUNDLED_MODELS[UNIVERSAL_ALIGNER])
        # The builds with real models keep these two, which choose the coders and prove that each step can be pickled.
        patch.setattr("apache_beam.typehints.trivial_inference.infer_return_type", lambda *_, **__: typehints.Any)
        patch.setattr("apache_beam.internal.pickler.roundtrip", lambda function: function)
        skip_beam_bookkeeping(patch)
        yield measured


def windows(corpus):
    """Return each window of the Parquet shards by its id, with its split."""
    return {
        row["id"]: row | {"split": folder.name}
        for folder in sorted(Path(corpus).glob("data/*"))
        for row in rows(folder)
    }


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
