"""Align media files with their text. An unusable file gives an error in its own transcript, and the rest go on."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from owsmith.io import storage
from owsmith.io.audio import decode
from owsmith.io.progress import Progress
from owsmith.language.codes import UNDETERMINED, to_iso639_3
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.ingest.discover import find_inputs
from owsmith.pipeline.ingest.media_files import FileGroup
from owsmith.pipeline.ingest.media_recording import describe_recording
from owsmith.pipeline.measure.language_id import detect_audio_language
from owsmith.pipeline.measure.models import Models, torch_configured
from owsmith.pipeline.measure.track_by_sound import choose_track_by_sound
from owsmith.pipeline.measure.tracks import read_tracks, text_fits
from owsmith.pipeline.runtime.spare_cores import ThreadPool
from owsmith.pipeline.text.split_lines import CaptionLine
from owsmith.pipeline.word_times.lines import alignment_models, time_lines
from owsmith.schemas.errors import BadRecording, UserError, error_cause
from owsmith.schemas.licenses import UNSPECIFIED
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import CaptionFile, Recording, Span
from owsmith.schemas.transcript import Transcript


def _existing(path: storage.StrPath) -> str:
    if not storage.exists(absolute := storage.absolute(path)):
        raise UserError(f"{os.fspath(path)} does not exist: check the path.")
    return absolute


def _find_recordings(audio: storage.StrPath, text: storage.StrPath | None) -> list[Recording]:
    """Return the media files at a path, each with its text. Licences do not matter here."""
    path = _existing(audio)
    if text is not None and storage.is_folder(path):
        raise UserError(f"{os.fspath(audio)} is a folder: give no text, and put each file's text beside it.")
    groups = [found for found in find_inputs(path) if isinstance(found, FileGroup) and found.media]
    recordings = list(filter(None, (describe_recording(group, (), UNSPECIFIED) for group in groups)))
    if not recordings:
        raise UserError(f"{os.fspath(audio)} is no audio or video, and holds none: name media, and then its text.")
    if text is None:
        return sorted(recordings, key=lambda recording: recording.name)
    text_path, (recording,) = _existing(text), recordings
    tagged = [track for track in recording.tracks if track.path == text_path]
    return [replace(recording, tracks=tuple(tagged or [CaptionFile(text_path)]))]


def _align_recording(recording: Recording, language: str | None, models: Models) -> Transcript:
    tracks = read_tracks(recording)
    with decode(recording.path) as audio:
        encoder_pass = models.encoder_pass(audio, VadResult.from_audio(audio, models.vad_model()))
        if language and len(tracks) == 1:
            (track,) = tracks
        else:
            audio_lid = detect_audio_language(encoder_pass, models.whisper())
            track = choose_track_by_sound(tracks, audio_lid, language or recording.language, encoder_pass, models)
            language = language or track.transcript_language(audio_lid)
        if not text_fits(track, audio.duration):
            raise BadRecording(Reason.TOO_MUCH_TEXT, f"{track.name} is too long for {audio.duration:.1f} s of audio")
        transcript = time_lines(track.lines, language, encoder_pass, models)
    if not transcript.segments:
        raise BadRecording(Reason.MISMATCH, f"no line of {track.name} is spoken in it")
    return transcript


def _align_or_report(recording: Recording, language: str | None, models: Models) -> Transcript:
    try:
        return replace(_align_recording(recording, language, models), audio=recording.name)
    except (BadRecording, FileNotFoundError, PermissionError) as failure:
        return Transcript("", (), UNDETERMINED, recording.duration, recording.name, error_cause(failure))


@dataclass(frozen=True)
class Alignments:
    """The transcripts that `align` gives. Iterating computes them, in the order of `names`."""

    _recordings: list[Recording]
    _align: Callable[[Recording], Transcript]
    _progress: Progress

    @property
    def names(self) -> list[str]:
        """The media files' paths within the input."""
        return [recording.name for recording in self._recordings]

    def __iter__(self) -> Iterator[Transcript]:
        pool, seconds = ThreadPool(), [recording.duration for recording in self._recordings]
        with torch_configured(), self._progress.step("Aligning", sum(seconds), pool.weight_done):
            yield from pool.map(self._align, self._recordings, seconds)


def align(
    audio: storage.StrPath,
    text: storage.StrPath | None = None,
    *,
    language: str | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: bool = False,
) -> Alignments:
    """Find when each word and each line of a text is spoken, in one media file or in every one of a folder.

    Args:
        audio: An audio or video file, or a folder of them.
        text: The file's plain text or captions. By default it is found beside each media file, as in a build.
        language: The spoken language, as a code such as `de` or `deu`. By default it is detected.
        device: `cpu`, `cuda` or `auto`.
        precision: The precision of inference. `auto` chooses one for the device.
        progress: Whether to show a progress bar.

    Returns:
        An iterable with a `Transcript` for each media file, in the order of their names. One that cannot be aligned
        is empty, and its `error` says why.

    Raises:
        UserError: If a path is missing or holds no media, or an option cannot be used.
    """
    code = language and to_iso639_3(language)
    if code == UNDETERMINED:
        raise UserError(f"{language} is no language code: give one such as de or deu.")
    align_one = partial(_align_or_report, language=code, models=alignment_models(device, precision))
    return Alignments(_find_recordings(audio, text), align_one, Progress(progress))


def add_word_times(transcript: Transcript, *, device: str = "auto") -> Transcript:
    """Return a result of `transcribe` with the times of its words. Its text and its segments stay as they are.

    Args:
        transcript: The transcript of a file, in the language that is spoken.
        device: `cpu`, `cuda` or `auto`.
    """
    if not transcript.segments:
        return transcript
    models = alignment_models(device, "auto")
    captions = [CaptionLine(text, text, text, Span(start, end)) for start, end, text, _ in transcript.segments]
    with torch_configured(), decode(_existing(transcript.audio)) as audio:
        encoder_pass = models.encoder_pass(audio, VadResult.from_audio(audio, models.vad_model()))
        (timed,) = ThreadPool().map(
            lambda lines: time_lines(lines, transcript.language, encoder_pass, models), [captions], [audio.duration]
        )
    return replace(transcript, words=timed.words, unaligned=timed.unaligned)
