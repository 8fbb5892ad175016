"""Compute the audio fingerprints of a test set, in worker processes if it is large."""

import logging
import os
import tempfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from itertools import chain
from typing import NamedTuple

from owsmith.io import storage
from owsmith.pipeline.fingerprints.audio_match import crop_fingerprint
from owsmith.pipeline.ingest.archives import UnpackedFiles, unpack_audio
from owsmith.pipeline.ingest.concatenated_audio import decode_recording
from owsmith.pipeline.runtime.pool import Pool, WorkerDied, default_workers
from owsmith.schemas.errors import BadRecording, UserError
from owsmith.schemas.recording import AudioLocation, AudioPart, Recording, Span
from owsmith.schemas.units import Seconds

WHOLE_FILE = Span(0.0, float("inf"))
_MAX_PAUSE_SECONDS: Seconds = 1.0  # segments that are no further apart share a fingerprint
# A test set within both limits is fingerprinted in this process, sooner than workers could import torch.
_MAX_IN_PROCESS_CLIPS = 200
_MAX_IN_PROCESS_BYTES = 64 * 2**20
_PENDING_TASKS_PER_WORKER = 4

logger = logging.getLogger(__name__)


class ExcludedAudio(NamedTuple):
    """One audio file of a test set, and the spans of it that belong to the set."""

    audio: AudioLocation
    spans: list[Span]


# A fingerprint for each run of adjacent segments, or else a message that says why the audio could not be read.
_Outcome = tuple[bytes, ...] | str


def _as_recording(clip: ExcludedAudio) -> Recording:
    return Recording("", clip.audio.path, "", parts=(AudioPart(clip.audio),))


def _group_into_runs(spans: list[Span]) -> list[list[Span]]:
    """Group spans into runs, starting a new run after each long pause."""
    runs: list[list[Span]] = []
    end = 0.0
    for span in sorted(spans):
        if not runs or span.start - end > _MAX_PAUSE_SECONDS:
            runs.append([])
        runs[-1].append(span)
        end = max(end, span.end)
    return runs


def _fingerprint(task: tuple[ExcludedAudio, UnpackedFiles]) -> _Outcome:
    """Decode and fingerprint one clip, and remove its temporary copies."""
    clip, files = task
    try:
        with decode_recording(_as_recording(clip), files) as decoded:
            from owsmith.pipeline.fingerprints.audio import fingerprint_audio  # imports torch

            landmarks = fingerprint_audio(decoded.audio)
    except (BadRecording, FileNotFoundError, PermissionError) as error:
        return f"{clip.audio.path}: {error}"
    finally:
        for path in files.values():
            os.remove(path)
    return tuple(crop_fingerprint(landmarks, run) for run in _group_into_runs(clip.spans))


def _is_small(clips: list[ExcludedAudio]) -> bool:
    """Return whether there is too little audio to be worth starting workers for."""
    if len(clips) > _MAX_IN_PROCESS_CLIPS:
        return False
    size = 0
    for path in {clip.audio.path for clip in clips}:
        with suppress(FileNotFoundError, PermissionError):
            size += storage.file_info(path)["size"]
    return size <= _MAX_IN_PROCESS_BYTES


def _fingerprint_in_workers(tasks: Iterator[tuple[ExcludedAudio, UnpackedFiles]]) -> Iterator[_Outcome]:
    """Fingerprint clips in a process pool, and yield the outcomes in order.

    Only a few tasks are kept pending, since an archive is unpacked to disk as fast as tasks are taken.
    """
    pending: deque[tuple[ExcludedAudio, Future[_Outcome]]] = deque()

    def wait_for_oldest() -> _Outcome:
        clip, future = pending.popleft()
        try:
            return future.result()
        except WorkerDied:
            raise UserError(
                f"Decoding the test set's audio {clip.audio.path} killed a worker: free some memory, or remove it."
            ) from None

    with closing(Pool(default_workers(may_use_gpu=False))) as pool:
        for task in tasks:
            pending.append((task[0], pool.submit(_fingerprint, task)))
            if len(pending) >= _PENDING_TASKS_PER_WORKER * pool.size:
                yield wait_for_oldest()
        while pending:
            yield wait_for_oldest()


def fingerprint_clips(clips: list[ExcludedAudio]) -> tuple[int, tuple[bytes, ...]]:
    """Return the number of distinct clips that could be read, and their sorted fingerprints.

    Clips that cannot be read are skipped with a warning.
    """
    distinct_clips: set[tuple[bytes, ...]] = set()
    failures = []
    with tempfile.TemporaryDirectory() as scratch:
        tasks = unpack_audio(clips, scratch, _as_recording)
        outcomes = map(_fingerprint, tasks) if _is_small(clips) else _fingerprint_in_workers(tasks)
        for outcome in outcomes:
            if isinstance(outcome, str):
                failures.append(outcome)
            else:
                distinct_clips.add(outcome)
    if failures:
        logger.warning("%d test recordings are known only by their text, such as %s", len(failures), failures[0])
    fingerprints = {fingerprint for fingerprint in chain.from_iterable(distinct_clips) if fingerprint}
    return len(distinct_clips), tuple(sorted(fingerprints))
