"""Transcribe media files. An unreadable file gives an error in its own transcript, and the rest go on."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from owsmith.io import storage
from owsmith.io.audio import Audio, decode, read_header
from owsmith.io.progress import Progress
from owsmith.schemas.errors import BadRecording, UserError, error_cause
from owsmith.schemas.transcript import Decoding, Transcript
from owsmith.schemas.units import WINDOW_SAMPLES, Seconds

if TYPE_CHECKING:
    from owsmith.models.decoding.recogniser import Recogniser


def _require_file(path: str) -> str:
    """Return the absolute path, or raise `UserError` if it is not a file."""
    absolute = storage.absolute(path)
    if not storage.is_file(absolute):
        raise UserError(f"{path} is not a file: name audio or video files.")
    return absolute


def _read_example(path: storage.StrPath) -> np.ndarray:
    """Read an in-context example's audio, up to the length of one window."""
    try:
        with decode(_require_file(os.fspath(path))) as audio:
            return audio.samples(0, WINDOW_SAMPLES)
    except BadRecording as error:
        raise UserError(f"The example {path} cannot be used ({error}): name another.") from error


def _header_duration(path: str) -> Seconds:
    """Return the duration that a file's header states, or 0 if it cannot be read."""
    with suppress(BadRecording, OSError):
        return read_header(path).duration
    return 0.0


def _transcribe_files(
    recogniser: Recogniser, files: list[tuple[str, str]], decoding: Decoding, examples: list[Any], progress: bool
) -> Iterator[Transcript]:
    """Yield a transcript for each file, which is given as its name and its absolute path."""
    # The recogniser reads ahead to fill its batches, so a file stays open until its transcript comes back.
    open_files: deque[tuple[ExitStack, str | None]] = deque()
    seconds_done: Seconds = 0.0

    def open_audio() -> Iterator[Audio | np.ndarray]:
        for _, path in files:
            stack, error = ExitStack(), None
            audio: Audio | np.ndarray
            try:
                audio = stack.enter_context(decode(path))
            except (BadRecording, FileNotFoundError, PermissionError) as failure:
                audio = np.zeros(0, np.float32)  # holds the file's place in the order
                error = error_cause(failure)
            open_files.append((stack, error))
            yield audio

    def advance(seconds: Seconds) -> None:
        nonlocal seconds_done
        seconds_done += seconds

    transcripts = recogniser.transcribe(open_audio(), decoding, examples, advance)
    total_seconds = sum(_header_duration(path) for _, path in files) if progress else 0.0
    try:
        with Progress(progress).step("Transcribing", total_seconds, lambda: seconds_done):
            for (name, _), transcript in zip(files, transcripts, strict=True):
                stack, error = open_files.popleft()
                stack.close()
                yield replace(transcript, audio=name, error=error)
    finally:
        for stack, _ in open_files:
            stack.close()


def transcribe(
    model: storage.StrPath | Recogniser,
    audio: storage.Paths,
    *,
    examples: Sequence[tuple[storage.StrPath, str]] = (),
    device: str = "auto",
    precision: str = "auto",
    batch_size: int | None = None,
    progress: bool = False,
    **decoding: Any,
) -> Iterator[Transcript]:
    """Transcribe or translate audio and video files of any length.

    Args:
        model: A model's folder or Hugging Face name, or a `Recogniser` that is already loaded.
        audio: The file or files to transcribe.
        examples: In-context examples, as pairs of an audio file and its text. They precede every window.
        device: `cpu`, `cuda` or `auto`. It is ignored for a `Recogniser`, as are `precision` and `batch_size`.
        precision: The precision of inference. `auto` chooses one for the model and the device.
        batch_size: The number of windows to decode at once. By default it is chosen to fit in memory.
        progress: Whether to show a progress bar.
        **decoding: The fields of `Decoding`, such as `language` or `beam`.

    Returns:
        An iterator that yields each file's `Transcript` in order, as soon as it is ready. A file that cannot be
        decoded gives an empty transcript whose `error` says why.

    Raises:
        UserError: If a file is missing, or the model, an example or an option cannot be used.
    """
    settings = Decoding(**decoding)
    files = [(name, _require_file(name)) for name in storage.path_list(audio)]
    loaded_examples = [(_read_example(path), text) for path, text in examples]
    from owsmith.models.decoding.recogniser import Recogniser  # after the checks, since torch is slow to import

    recogniser = model if isinstance(model, Recogniser) else Recogniser(model, device, precision, batch_size, progress)
    return _transcribe_files(recogniser, files, settings, loaded_examples, progress)
