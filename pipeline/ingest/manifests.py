"""Define what the readers in `formats/` share: the manifest file that they read, and the utterances that they yield."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

from owsmith.io import storage
from owsmith.pipeline.ingest.dataset_cards import DatasetCards
from owsmith.pipeline.ingest.folder_names import splits_in_folders, splits_in_manifest_name
from owsmith.pipeline.ingest.metadata_fields import stated_licenses, stated_splits
from owsmith.pipeline.ingest.parsing import escape_surrogates
from owsmith.pipeline.ingest.provenance import add_provenance
from owsmith.schemas.corpus import Row
from owsmith.schemas.errors import BadRecording, error_cause
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import AudioLocation, AudioPart, Cue, Fault, Recording, Translation
from owsmith.schemas.units import Seconds

_OBJECT_STORE_PROTOCOLS = ("s3", "gs", "gcs")
_MAX_PARENT_LEVELS = 3  # Kaldi's paths start two folders above the manifest, and ESPnet's three
_BAD_ENTRY_ERRORS = (BadRecording, ValueError, LookupError, TypeError, AttributeError, RecursionError)


class ParentRecording(NamedTuple):
    """The chapter or video that an utterance was cut from, and the utterance's position in it."""

    id: str
    number: int | None = None  # the utterance's sequence number, if known
    start: Seconds | None = None  # the utterance's start time, if known


class Utterance(NamedTuple):
    """One entry of a manifest, before it is joined with the other entries of its recording."""

    recording: Recording  # has one part, or else a fault and no parts
    parent: ParentRecording | None = None
    root: str = ""  # the input that it came from; utterances of different inputs are never joined
    entry: int | str | None = None  # the number or the key of its entry in the manifest


def _is_accessible_file(path: str) -> bool:
    """Return whether a file exists and can be reached. An absolute path may lead into another user's folder."""
    try:
        return storage.is_file(path)
    except PermissionError:
        return False


def _sanitise_part(part: AudioPart, utterance_id: str) -> AudioPart:
    """Make a part's text valid Unicode, since JSON can hold lone surrogates, and give its cues an utterance id."""

    def sanitise(cues: tuple[Cue, ...]) -> tuple[Cue, ...]:
        return tuple(
            Cue(
                escape_surrogates(cue.text),
                cue.span,
                *map(escape_surrogates, (cue.utterance or utterance_id, cue.speaker)),
            )
            for cue in cues
        )

    translations = tuple(
        Translation(translation.language, sanitise(translation.cues), escape_surrogates(translation.transcript))
        for translation in part.translations
    )
    return replace(part, cues=sanitise(part.cues), translations=translations)


@dataclass(frozen=True)
class ManifestFile:
    """A file that lists utterances (a manifest, a table or an archive), with the reader for its format.

    Readers use its methods to resolve audio paths, to build utterances and to report bad entries.
    """

    root: str  # the input that it was found in
    path: str
    reader: Callable[[ManifestFile], Iterator[Utterance]]
    is_explicit: bool = False  # the user gave this very file as an input, and not a folder that holds it
    media_name: str = ""  # the media file beside it that has its name but for the suffix, if there is one
    allow_pipes: bool = False  # whether entries may get their audio from a shell command
    part: int = 0  # of `parts` that share out its entries, so that several tasks can read it
    parts: int = 1
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)  # the recipe's `input.columns`
    cards: DatasetCards = field(default_factory=DatasetCards, compare=False)
    _resolved_folders: dict[tuple[str, str], str] = field(default_factory=dict, compare=False)
    _licenses_by_folder: dict[str, frozenset[str]] = field(default_factory=dict, compare=False)

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)

    @property
    def name(self) -> str:
        """The manifest's path relative to its input."""
        return self.relative_name(self.path)

    @cached_property
    def _manifest_splits(self) -> set[str]:
        """The splits that the manifest's folders, its file name and the dataset cards assign to it."""
        splits = splits_in_folders(self.name) | splits_in_manifest_name(posixpath.basename(self.name))
        return splits | self.cards.applying_to(self.root, self.folder).splits(self.root, self.path)

    def _path_splits(self, audio_name: str) -> set[str]:
        """Return the splits that the paths of the manifest and of one of its audio files imply.

        If the user gave the manifest explicitly, its own split is ignored: it is then ordinary input.
        """
        splits = splits_in_folders(audio_name)
        return splits - self._manifest_splits if self.is_explicit else splits | self._manifest_splits

    def _card_licenses(self, folder: str) -> frozenset[str]:
        if folder not in self._licenses_by_folder:
            self._licenses_by_folder[folder] = self.cards.applying_to(self.root, folder).licenses
        return self._licenses_by_folder[folder]

    def sibling(self, name: str) -> str:
        """Return the path of a file in the manifest's folder."""
        return storage.join(self.folder, name)

    def relative_name(self, path: str) -> str:
        """Return a path relative to the input, or just the file name if it lies outside the input."""
        is_inside = path.startswith(f"{self.root}/")
        return escape_surrogates(path.removeprefix(f"{self.root}/") if is_inside else posixpath.basename(path))

    def resolve_path(self, listed_path: str, sub_folder: str = "") -> str:
        """Find the file that the manifest lists, even if the corpus has since moved or was listed on Windows.

        `sub_folder` is a folder beside the manifest to try first, such as Common Voice's `clips`. If the file is
        nowhere, the likeliest path is returned, and opening it reports the error.
        """
        if b"\0" in os.fsencode(listed_path):
            raise ValueError("its path holds a NUL")
        protocol, separator, _ = listed_path.partition("://")
        if separator:
            if protocol not in (*_OBJECT_STORE_PROTOCOLS, self.path.partition("://")[0]):
                raise BadRecording(Reason.NO_AUDIO, f"audio is not fetched from {protocol:.10}:// addresses")
            return listed_path
        folder, name = posixpath.split(listed_path.replace("\\", "/"))
        last_match = self._resolved_folders.get((folder, sub_folder))
        if last_match and not last_match.startswith("/"):  # asking an object store about each file would take hours
            return storage.join(last_match, name)
        for candidate in chain([last_match] if last_match else [], self._candidate_folders(folder, sub_folder)):
            path = storage.join(candidate, name)
            if _is_accessible_file(path):
                self._resolved_folders[folder, sub_folder] = candidate
                return path
        return storage.join(next(self._candidate_folders(folder, sub_folder), self.folder), name)

    def _candidate_folders(self, listed_folder: str, sub_folder: str) -> Iterator[str]:
        """Yield the folders that a listed folder may mean, the likeliest first.

        A relative path is tried from the manifest's folder and its parents, and then from the working directory.
        An absolute path is tried as it stands, and then ever shorter tails of it are tried as relative paths.
        """
        protocol, separator, manifest_folder = self.folder.rpartition("://")
        is_local = not separator
        bases = [posixpath.join(manifest_folder, sub_folder)]
        for levels in range(_MAX_PARENT_LEVELS + 1):
            bases.append(posixpath.join(manifest_folder, *[".."] * levels))
        components = listed_folder.split("/")
        is_absolute = bool(re.match(r"/|\w:", listed_folder))
        if is_absolute and is_local:
            yield posixpath.normpath(listed_folder)
        tail_starts = range(1, len(components) + 1) if is_absolute else [0]
        for first in tail_starts:
            for base in bases:
                candidate = posixpath.normpath(posixpath.join(base, *components[first:]))
                if not candidate.startswith("."):
                    yield protocol + separator + candidate
        if is_local and not is_absolute:
            yield storage.absolute(listed_folder or ".")

    def locate_audio(self, listed_path: str, sub_folder: str = "", channel: int | None = None) -> AudioLocation:
        """Return the location of an audio file that the manifest lists. See `resolve_path`."""
        return AudioLocation(self.resolve_path(listed_path.strip(), sub_folder), channel=channel)

    def make_utterance(
        self,
        recording_id: str,
        part: AudioPart,
        parent: ParentRecording | None = None,
        segment_id: str = "",
        rows: Sequence[Row] = (),
        license: str = "",
        **recording_fields: Any,
    ) -> Utterance:
        """Build an utterance, with the licences and splits that its rows, its paths and the dataset cards state.

        Args:
            recording_id: The id of the audio in `part`.
            part: The audio and its text.
            parent: The longer recording that the audio was cut from, if any.
            segment_id: The utterance's own id, if it has one apart from the audio's.
            rows: The manifest's entries for the utterance, which may state licences and splits.
            license: The corpus's licence, used if the rows state none.
            **recording_fields: Fields of `Recording`. Those that are None or empty keep their defaults.
        """
        location = part.audio
        part = _sanitise_part(part, segment_id or recording_id)
        name = self.name if location.kind == "command" else self.relative_name(location.path)
        fields: Row = {"root": self.root, "channel_is_stated": bool(recording_fields.get("channel_id"))}
        for key, value in recording_fields.items():
            if value:
                fields[key] = escape_surrogates(value) if isinstance(value, str) else value
        recording = Recording(escape_surrogates(recording_id), location.path, name, parts=(part,), **fields)

        licenses = stated_licenses(list(rows))
        if license and not licenses:
            licenses = {license}
        licenses |= self._card_licenses(self.folder)
        if location.kind != "command":
            licenses |= self._card_licenses(posixpath.dirname(location.path))
        recording = add_provenance(recording, licenses, stated_splits(list(rows)) | self._path_splits(name))
        if parent:
            parent = parent._replace(id=escape_surrogates(parent.id))
        return Utterance(recording, parent, self.root)

    def faulty_utterance(self, recording_id: str, error: Exception, where: str = "") -> Utterance:
        """Build the utterance that carries an unreadable entry to the ledger. `where` says which entry it is."""
        if isinstance(error, BadRecording):
            fault = Fault(error.reason, escape_surrogates(error.detail))
        else:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error_cause(error)
            fault = Fault(
                Reason.BAD_METADATA, escape_surrogates(f"{where or self.name} cannot be read: {cause!s:.200}")
            )
        recording = Recording(escape_surrogates(recording_id), self.path, self.name, fault=fault, root=self.root)
        recording = add_provenance(recording, self._card_licenses(self.folder), self._path_splits(self.name))
        return Utterance(replace(recording, channel_id=recording.id), root=self.root)

    def parse_entries(
        self, entries: Iterable[tuple[Any, Any]], parse: Callable[[Any], Iterable[Utterance]]
    ) -> Iterator[Utterance]:
        """Apply `parse` to the entry of each `(key or line number, entry)` pair, and yield the utterances.

        An entry that fails yields one faulty utterance, named by its key or line number, and reading goes on.
        """
        for key, entry in islice(entries, self.part, None, self.parts):
            try:
                utterances = list(parse(entry))
            except _BAD_ENTRY_ERRORS as error:
                if isinstance(key, int):
                    utterances = [self.faulty_utterance(f"{self.name}:{key}", error, f"{self.name}, line {key}")]
                else:
                    utterances = [self.faulty_utterance(key, error, f"{key} in {self.name}")]
            yield from (utterance._replace(entry=key) for utterance in utterances)
