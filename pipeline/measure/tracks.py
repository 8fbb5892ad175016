"""Read a recording's caption tracks, and choose the one that is in the language spoken."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace

from owsmith.language.codes import UNDETERMINED, confusable_languages, language_probability
from owsmith.language.words import split_words
from owsmith.models.scoring.text_lid import text_language_probabilities
from owsmith.pipeline.captions.embedded import read_subtitle_streams
from owsmith.pipeline.captions.read import Captions, normalise_cues, read_captions
from owsmith.pipeline.ingest.concatenated_audio import ConcatenatedAudio
from owsmith.pipeline.ingest.parsing import escape_surrogates
from owsmith.pipeline.measure.bilingual import split_languages
from owsmith.pipeline.measure.language_id import track_language, track_text_language
from owsmith.pipeline.text.machine_captions import detect_machine_captions
from owsmith.pipeline.text.split_lines import CaptionLine, cues_to_lines
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.evidence import MachineSigns
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import CaptionFile, Cue, Recording
from owsmith.schemas.units import Seconds

_TEXT_LID_SAMPLE_CHARS = 20_000
# Three times the fastest speech: an excerpt under a longer text is still worth aligning.
_MAX_LETTERS_PER_SECOND = 60

_STATED_LANGUAGE_BONUS = 0.1  # the metadata counts for a little: it decides when Whisper has no view
_TEXT_LID_SMOOTHING = 0.1
_MIN_FRACTION_OF_BEST_SCORE = 0.5  # tracks within this of the best are all taken to be in the language spoken


@dataclass(frozen=True)
class CaptionTrack:
    """A caption file or a manifest's text, parsed but not yet aligned."""

    name: str
    cues: list[Cue]
    lines: list[CaptionLine]
    automatic: bool  # it was made by a recogniser
    language_tag: str  # the language that its file name or metadata states
    text_lid: dict[str, float]  # the probability of each language, from its text
    signs: MachineSigns

    @property
    def machine_made(self) -> bool:
        """Return whether the track is marked as a recogniser's, or looks like one's."""
        return self.automatic or bool(self.signs)

    @property
    def char_count(self) -> int:
        return sum(len(line.text) for line in self.lines)

    @property
    def letter_count(self) -> int:
        return sum(char.isalnum() for line in self.lines for char in line.text)

    @property
    def text_language(self) -> str:
        """Return the language that the track is written in, whatever is spoken."""
        return track_text_language(self.language_tag, self.text_lid)

    def transcript_language(self, audio_lid: dict[str, float]) -> str:
        """Return the track's language, supposing that it is a transcript of audio with this language ID."""
        return track_language(self.language_tag, self.text_lid, audio_lid)


def text_fits(track: CaptionTrack, duration: Seconds) -> bool:
    """Return whether audio of some length could hold a track's text, or a good part of it."""
    return track.letter_count <= _MAX_LETTERS_PER_SECOND * duration


def make_track(captions: Captions, name: str, tagged: str, automatic: bool) -> CaptionTrack:
    """Split captions into lines, and run text language ID on an even sample of them.

    Raises:
        BadRecording: if the captions hold no spoken words.
    """
    lines = cues_to_lines(captions.cues)
    if not any(split_words(line.text) for line in lines):
        raise BadRecording(Reason.EMPTY_CAPTIONS, f"{name} holds no spoken words")
    stride = 1 + sum(len(line.text) for line in lines) // _TEXT_LID_SAMPLE_CHARS
    text_lid = text_language_probabilities(" ".join(line.text for line in lines[::stride]))
    signs = detect_machine_captions([line.text for line in lines if line.text])
    return CaptionTrack(name, captions.cues, lines, automatic or captions.automatic, tagged, text_lid, signs)


def _read_file(caption_file: CaptionFile, name: str, streams: dict[int, list[Cue]]) -> Captions:
    if caption_file.stream is not None:
        return normalise_cues(streams[caption_file.stream], False, name)
    try:
        return read_captions(caption_file.path)
    except (FileNotFoundError, PermissionError) as error:
        raise BadRecording(Reason.MALFORMED_CAPTIONS, f"{name} cannot be opened: {error.strerror}") from error


def _tracks_of_file(caption_file: CaptionFile, fallback_tag: str, streams: dict[int, list[Cue]]) -> list[CaptionTrack]:
    """Return the track of a caption file or a subtitle stream, or two if it shows two languages at once."""
    name = escape_surrogates(posixpath.basename(caption_file.path))
    name += "" if caption_file.stream is None else f", stream {caption_file.stream}"
    captions = _read_file(caption_file, name, streams)
    cues_by_tag = {} if captions.automatic else split_languages(captions.cues)
    tagged = fallback_tag if caption_file.language == UNDETERMINED else caption_file.language
    return [
        make_track(replace(captions, cues=cues), name, tag, caption_file.automatic)
        for tag, cues in (cues_by_tag or {tagged: captions.cues}).items()
    ]


def read_tracks(recording: Recording) -> list[CaptionTrack]:
    """Return those of a recording's caption files and subtitle streams that can be parsed and hold words.

    Raises:
        BadRecording: if there is none, with the fault of the first file.
    """
    indices = [file.stream for file in recording.tracks if file.stream is not None]
    streams = read_subtitle_streams(recording.path, indices) if indices else {}
    tracks, faults = [], []
    for caption_file in recording.tracks:
        try:
            tracks += _tracks_of_file(caption_file, recording.language, streams)
        except BadRecording as fault:
            faults.append(fault)
    if not tracks:
        raise faults[0] if faults else BadRecording(Reason.NO_CAPTIONS, "no caption file has this name")
    return tracks


def manifest_tracks(recording: Recording, transcript: list[Cue], decoded: ConcatenatedAudio) -> Iterator[CaptionTrack]:
    """Yield a manifest's transcript as a track or, if it has none, a track for each language of its translations."""
    cues_by_language: dict[str, list[Cue]] = {}
    if transcript:
        cues_by_language[recording.language] = transcript
    else:
        for translation in decoded.translations():
            cues_by_language.setdefault(translation.language, []).extend(translation.cues)
    for language, cues in cues_by_language.items():
        captions = normalise_cues(cues, recording.automatic, recording.id, may_roll=recording.automatic)
        yield make_track(captions, recording.id, language, recording.automatic)


def choose_track(tracks: list[CaptionTrack], audio_lid: dict[str, float], stated_language: str) -> CaptionTrack:
    """Return the track that is most likely to be a good transcript.

    Among those in the language spoken, an uploaded track beats an automatic one, then a timed track beats an untimed
    one, and then the longest wins.
    """

    def language_score(track: CaptionTrack) -> float:
        language = track.transcript_language(audio_lid)
        bonus = _STATED_LANGUAGE_BONUS if language == stated_language else 0.0
        return (language_probability(audio_lid, language) + bonus) * (
            language_probability(track.text_lid, language) + _TEXT_LID_SMOOTHING
        )

    def preference(track: CaptionTrack) -> tuple[bool, bool, int]:
        return not track.automatic, any(line.cue for line in track.lines), track.char_count

    min_score = _MIN_FRACTION_OF_BEST_SCORE * max(map(language_score, tracks))
    return max((track for track in tracks if language_score(track) >= min_score), key=preference)


def uploaded_translations(tracks: list[CaptionTrack], spoken_language: str) -> dict[str, CaptionTrack]:
    """Return, for each language but the one spoken, the longest fully timed track that a person uploaded."""
    excluded_languages = {*confusable_languages(spoken_language), UNDETERMINED}
    longest = {}
    for track in sorted(tracks, key=lambda track: track.char_count):
        is_timed = all(cue.span for cue in track.cues)
        if not track.automatic and is_timed and track.text_language not in excluded_languages:
            longest[track.text_language] = track
    return longest
