"""Read any input of `build` as it is: every utterance with its own text, unaligned and unfiltered."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import xxhash

from owsmith.io import storage
from owsmith.io.audio import Audio
from owsmith.language.codes import UNDETERMINED, most_probable_language
from owsmith.language.words import join_texts
from owsmith.models.scoring.text_lid import is_long_enough_for_lid, text_language_probabilities
from owsmith.pipeline.ingest.archives import batch_key, recording_fingerprint, unpack_audio
from owsmith.pipeline.ingest.concatenated_audio import decode_recording, shift_cues
from owsmith.pipeline.ingest.join import join_utterances
from owsmith.pipeline.ingest.manifest_recording import apply_metadata
from owsmith.pipeline.ingest.manifests import Utterance
from owsmith.pipeline.ingest.media_files import FileGroup
from owsmith.pipeline.ingest.media_recording import describe_recording
from owsmith.pipeline.ingest.text_sources import list_in_memory
from owsmith.pipeline.measure.tracks import choose_track, read_tracks
from owsmith.schemas.corpus import CorpusRecord
from owsmith.schemas.errors import BadRecording, UserError
from owsmith.schemas.licenses import UNSPECIFIED
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import ColumnField
from owsmith.schemas.recording import Cue, Fault, Recording, Span
from owsmith.schemas.settings import SettingsModel, validate_settings
from owsmith.trainer.data.corpora import Corpus, named_paths, open_if_packed

BAD_AUDIO = "bad audio"
_MAX_ENTRIES = 3_000_000  # the listing is held in memory
_MIN_OWN_LANGUAGE_PROBABILITY = 0.95  # that an untagged text needs to differ from the rest of its dataset


class _TableSettings(SettingsModel):
    columns: dict[ColumnField, str]


class Reference(NamedTuple):
    """A text for an audio file, or for a span of it."""

    cue: Cue
    target: str | None = None  # the language of a translation
    transcript: str | None = None  # of a translation's speech


@dataclass(frozen=True)
class LabelledAudio:
    """An audio file with its texts. A recording with a `fault` has none."""

    recording: Recording
    group_id: str  # of the chapter or video that it was cut from, or else its own
    labels: tuple[Reference, ...] = ()

    @property
    def split(self) -> str:
        return self.recording.split or "train"

    @property
    def has_captions(self) -> bool:
        """Whether the labels are captions, whose times are rough, and not the entries of a manifest."""
        return not self.recording.parts

    def as_one_utterance(self) -> LabelledAudio:
        """Return this file with its captions joined into one text for all of its audio."""
        text = join_texts(label.cue.text for label in self.labels)
        return replace(self, labels=(Reference(Cue(text, None, self.recording.id), self.labels[0].target),))

    def timed_labels(self, audio: Audio) -> list[Reference]:
        """Return the labels with their spans in the decoded audio. One without times spans all of it."""
        whole = Span(0.0, audio.duration)
        cues = shift_cues([label.cue for label in self.labels], whole)
        return [
            label._replace(cue=replace(cue, span=cue.span or whole))
            for label, cue in zip(self.labels, cues, strict=True)
        ]


def _from_entries(entries: list[Utterance]) -> LabelledAudio:
    """Label an audio file by the entries that manifests have for it."""
    (recording,) = join_utterances(entry._replace(parent=None) for entry in entries)
    recording = replace(apply_metadata(recording, None, UNSPECIFIED), stamp=recording_fingerprint(recording))
    labels: list[Reference] = []
    for part in recording.parts:
        labels += map(Reference, sorted(part.cues, key=lambda cue: cue.span or ()))
        for translation in part.translations:
            transcripts = {cue.span: cue.text for cue in part.cues}
            for cue in translation.cues:
                transcript = transcripts.get(cue.span, translation.transcript if len(translation.cues) == 1 else None)
                labels.append(Reference(cue, translation.language, transcript or None))
    return LabelledAudio(recording, (entries[0].parent or recording).id, tuple(labels))


def _from_captions(recording: Recording) -> LabelledAudio:
    """Label a media file by its track in the language that it states, without markup, sound tags or speakers' names."""
    if recording.fault:
        return LabelledAudio(recording, recording.id)
    language = recording.stated_language
    try:
        tracks = read_tracks(recording)
        if language == UNDETERMINED and len({track.text_language for track in tracks}) > 1:
            raise BadRecording(Reason.BAD_METADATA, "nothing says which of its tracks is in the language spoken")
    except BadRecording as error:
        return LabelledAudio(replace(recording, fault=Fault(error.reason, error.detail)), recording.id)
    track = choose_track(tracks, {language: 1.0}, language)
    target = None if track.language_tag in (language, UNDETERMINED) or language == UNDETERMINED else track.language_tag
    labels = tuple(Reference(Cue(line.text, line.cue, recording.id), target) for line in track.lines if line.text)
    file = LabelledAudio(replace(recording, language=language), recording.id, labels)
    return file if all(label.cue.span for label in labels) else file.as_one_utterance()


def _with_languages(files: list[LabelledAudio]) -> list[LabelledAudio]:
    """Give each file that states no language that of its text, or in doubt the commonest among such files."""
    guesses, votes = {}, defaultdict[str, float](float)
    for number, file in enumerate(files):
        text = " ".join(label.transcript or "" if label.target else label.cue.text for label in file.labels)
        if file.recording.language == UNDETERMINED and text.strip():
            probabilities = text_language_probabilities(text)
            language = most_probable_language(probabilities)
            votes[language] += len(text) * probabilities[language]
            is_sure = is_long_enough_for_lid(text) and probabilities[language] >= _MIN_OWN_LANGUAGE_PROBABILITY
            guesses[number] = language if is_sure else None
    files = list(files)
    for number, guess in guesses.items():
        recording = replace(files[number].recording, language=guess or most_probable_language(votes))
        files[number] = replace(files[number], recording=recording)
    return files


@dataclass(frozen=True)
class Dataset:
    """The listing of an input that is not an owsmith corpus. No audio is decoded until `decode_files` is called."""

    path: str
    files: list[LabelledAudio]

    @classmethod
    def open(cls, path: str, allow_pipes: bool = False, columns: Mapping[str, str] | None = None) -> Dataset:
        """List an input. Raise `UserError` if nothing in it has both audio and text."""
        if not storage.exists(path):
            raise UserError(f"{path} does not exist: name a corpus, a manifest or a folder of captioned media.")
        files = []
        for source in list_in_memory(path, allow_pipes, columns, _MAX_ENTRIES):
            if not isinstance(source, FileGroup):
                files.append(_from_entries(source))
            elif recording := describe_recording(source, None, UNSPECIFIED):
                files.append(_from_captions(recording))
        if not any(file.labels for file in files):
            cause = next((f" ({file.recording.fault.detail})" for file in files if file.recording.fault), "")
            raise UserError(f"{path} has no audio with text{cause}: name a corpus, a manifest or captioned media.")
        return cls(path, _with_languages(files))

    def __fspath__(self) -> str:
        return self.path

    @cached_property
    def record(self) -> CorpusRecord:
        """The provenance that a model stores. Its digest changes with any label and any audio file."""
        digest = xxhash.xxh3_128()
        for file in self.files:
            recording = file.recording
            labels = [(cue.text, *(cue.span or ()), target, transcript) for cue, target, transcript in file.labels]
            fields = recording.id, recording.stamp, recording.language, recording.license, file.split, labels
            digest.update(ascii(fields).encode())
        licenses = {file.recording.license for file in self.files if file.labels and file.split == "train"}
        return CorpusRecord(self.path, digest.hexdigest(), None, tuple(sorted(licenses)))

    def unlabelled(self, splits: Iterable[str]) -> Counter[str]:
        """Count the files and entries of some splits that give no label, by the ledger's reason."""
        faults = (file.recording.fault for file in self.files if not file.labels and file.split in splits)
        return Counter(str(fault.reason if fault else Reason.NO_CAPTIONS) for fault in faults)


def decode_files(files: Iterable[LabelledAudio]) -> Iterator[tuple[LabelledAudio, Audio | None]]:
    """Yield each file with its audio, or with None if that is bad. Each archive is read once, in its own order."""
    batches = defaultdict(list)
    for file in files:
        batches[batch_key(file.recording)].append(file)
    with tempfile.TemporaryDirectory() as scratch:
        for batch in batches.values():
            for file, copies in unpack_audio(batch, scratch, lambda file: file.recording):
                with ExitStack() as stack:
                    try:
                        audio = stack.enter_context(decode_recording(file.recording, copies)).audio
                    except BadRecording, PermissionError:
                        audio = None
                    yield file, audio
                for copy in copies.values():
                    os.remove(copy)


def open_inputs(
    paths: storage.Paths, allow_pipes: bool = False, columns: Mapping[str, str] | None = None
) -> list[Corpus | Dataset]:
    """Open each path as a corpus if it is one, and otherwise as a dataset. One that is open already stays as it is."""
    columns = validate_settings(_TableSettings, {"columns": columns or {}}, "The input").model_dump()["columns"]
    given = paths if isinstance(paths, list) else []
    opened = {each.path: each for each in given if isinstance(each, Corpus | Dataset)}
    return [
        opened.get(path) or open_if_packed(path) or Dataset.open(path, allow_pipes, columns)
        for path in named_paths(paths)
    ]
