"""Define the records that describe a build's input: recordings, their audio locations and their captions."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from owsmith.language.codes import UNDETERMINED
from owsmith.schemas.reasons import Reason
from owsmith.schemas.units import Seconds


class Span(NamedTuple):
    """A time interval, in seconds."""

    start: Seconds
    end: Seconds


class Fault(NamedTuple):
    """Why a whole recording is dropped: the ledger's reason, and a message for the user."""

    reason: Reason
    detail: str


class Failure(Fault):
    """A fault caused by a bug or a killed worker. It says nothing about the recording, so it is never cached."""


def without_id_suffix(recording_id: str) -> str:
    """Return an id without the suffix, such as `~2`, that was added to make it unique."""
    return re.sub(r"~\d+$", "", recording_id)


@dataclass(frozen=True)
class Cue:
    """One caption or utterance text as its file gives it, with markup and line breaks, and its times if it has any."""

    text: str
    span: Span | None = None
    utterance: str = field(default="", compare=False)  # the utterance's id, if the cue comes from a manifest
    speaker: str = field(default="", compare=False)  # if the file states one apart from the text


@dataclass(frozen=True)
class CaptionFile:
    """A caption file, with the language and the kind that its name and the metadata claim."""

    path: str
    language: str = UNDETERMINED
    automatic: bool = False  # the captions are ASR output
    stream: int | None = None  # the index of a subtitle stream, if `path` is the media file itself


class AudioSource(NamedTuple):
    """The sound of a media file that is decoded."""

    stream: int | None = None  # the index of an audio stream; None is the file's default one
    channel: int | None = None  # None mixes all down to mono


DEFAULT_SOURCE = AudioSource()


@dataclass(frozen=True)
class AudioLocation:
    """The location of encoded audio: a file, a member of an archive, or a command that prints it."""

    path: str  # for a command, the folder to run it in
    kind: Literal["file", "tar", "parquet", "ark", "command"] = "file"
    member: str = ""  # a tar's member without its suffix, a Parquet column, or the command
    group: int = 0  # a Parquet row group
    index: int = 0  # a row in that group, or a byte offset in a Kaldi archive
    channel: int | None = None  # the audio channel to decode; None mixes all down to mono

    @property
    def is_packed(self) -> bool:
        """Whether the audio can only be reached by reading its archive in sequence."""
        return self.kind in ("tar", "parquet")


@dataclass(frozen=True)
class Translation:
    """A translation of a part's speech into `language`."""

    language: str
    cues: tuple[Cue, ...]
    transcript: str = ""  # of the same speech, used if the input has no other transcript


@dataclass(frozen=True)
class AudioPart:
    """One piece of a recording's audio that a manifest lists, with its text.

    Cue times are relative to the part. A lone cue without times covers the whole part.
    """

    audio: AudioLocation
    cues: tuple[Cue, ...] = ()
    translations: tuple[Translation, ...] = ()
    start: Seconds | None = None  # in the recording; None puts it after the previous part
    duration: Seconds = 0.0  # as the manifest states it, or 0
    follows: bool = True  # whether its speech comes directly after that of the previous part


@dataclass(frozen=True)
class Recording:
    """A media file, chapter or video, with its captions and its provenance.

    It holds no audio samples, so it is cheap to send through a shuffle.
    """

    id: str
    path: str  # of the media file, or of the audio of one of the parts
    name: str  # the path within the input; the corpus records this, and never where the input was
    stamp: str = ""  # a fingerprint of the audio files, which changes when they do
    tracks: tuple[CaptionFile, ...] = ()
    duration: Seconds = 0.0  # as the container or the metadata states it
    expected_duration: Seconds = 0.0  # the longest exact duration stated; much shorter audio was truncated
    language: str = UNDETERMINED
    channel_id: str = ""  # the uploader, the speaker or the folder; not an audio channel
    license: str = "unspecified"
    author: str | None = None
    source_url: str | None = None
    has_metadata: bool = False  # it has an .info.json sidecar
    fault: Fault | None = None  # why it cannot be used
    parts: tuple[AudioPart, ...] = ()  # in place of `path` and `tracks`, where a manifest gives the audio and the text
    automatic: bool = False  # the parts' text is ASR output
    split: str | None = None  # dev or test, if the input dataset holds it out
    title: str | None = None
    license_checked: str | None = None  # when the crawl checked its licence
    stated_id: str = ""  # the id that its metadata gives, which is the same wherever the file lies
    channel_is_stated: bool = False  # by its metadata or its manifest, and not taken from a folder's name
    license_is_stated: bool = False  # by the input, and not by --license
    in_source_train: bool = False  # the input dataset lists it as training data
    root: str = ""  # the input that it was found in
    source: AudioSource = DEFAULT_SOURCE  # `Measure` chooses another if that matches the captions better
    digest: str = ""  # a hash of its encoded audio; `Measure` fills it in
    adapted_heads: str = ""  # the file of the universal aligner's heads for `stated_language`; `Measure` fills it in

    @property
    def stated_language(self) -> str:
        """The language that the metadata states, or else the one that all its caption files are tagged with."""
        tags = {track.language for track in self.tracks}
        return tags.pop() if self.language == UNDETERMINED and len(tags) == 1 else self.language
