"""Collect the text and the audio of a test set, in any layout.

Every file is either read, or known to hold no test text, or refused with an error. Skipping one could leak test data.
"""

import csv
import posixpath
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import yaml

from owsmith.io import storage
from owsmith.io.corpus import is_corpus, is_corpus_folder
from owsmith.pipeline.decontaminate.audio import WHOLE_FILE, ExcludedAudio
from owsmith.pipeline.decontaminate.passage import Passage
from owsmith.pipeline.decontaminate.text_files import read_text_file
from owsmith.pipeline.ingest.detect import TAR_NAME, files_read_with, read_utterances
from owsmith.pipeline.ingest.discover import find_inputs
from owsmith.pipeline.ingest.formats.stm import read_stm
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.pipeline.ingest.media_files import is_media_name
from owsmith.pipeline.ingest.parsing import file_stem
from owsmith.schemas.errors import BadRecording, StorageError, UserError, error_cause
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import AudioLocation, Fault, Recording, Span

# Files that hold no test text. The names are narrow on purpose: `test.pl` is Polish, and `utt2text` a transcript.
_FILE_WITHOUT_TEXT = re.compile(
    r"read_?me.*|(licen[sc]e|copying|notice|changelog|citation|authors|md5sums?|sha\d+sums?)(\.(txt|md|cff))?"
    r"|(?-i:(SPEAKERS|CHAPTERS|BOOKS)\.TXT)"  # LibriSpeech's
    r"|(utt|spk|reco)2(?!text|trans|ref)\w+|segments|frame_shift|feats_type|audio_format|glm|(?!text).*\.(scp|ark)"
    r"|.*\.(conf|glm|log|phn|ltr|rttm|uem|npy|npz|lca|llc|md5|sha\d+|py|pyc|lock|part|ytdl|info\.json)"
    r"|.*\.(png|jpe?g|webp|gif|pcm|shn|wv[12])|thumbs\.db|desktop\.ini",
    re.I,
)
_TABLE_SUFFIX = re.compile(r"\.(jsonl?|tsv|csv|parquet)(\.gz)?$", re.I)
_ONLY_AUDIO_IS_UNUSABLE = re.compile("names no audio|augmented copy")
_READ_ERRORS = (BadRecording, ValueError, OSError, EOFError, RecursionError, zlib.error, csv.Error, tarfile.TarError)


class RawTestSet(NamedTuple):
    """The text of a test set, and the locations of its audio."""

    passages: list[Passage]
    clips: list[ExcludedAudio]


@contextmanager
def _errors_as_user_errors(path: str) -> Iterator[None]:
    """Turn any error from a damaged or unsupported file into a `UserError` that names the file."""
    try:
        yield
    except StorageError:
        raise
    except (*_READ_ERRORS, yaml.YAMLError, pa.ArrowException) as error:
        cause = " ".join(error_cause(error).split()).rstrip(".")
        raise UserError(
            f"The test set's file {getattr(error, 'filename', None) or path} cannot be read ({cause:.300}): "
            f"mend it, convert it to text, or move it out of the test set."
        ) from error


def _is_kaldi(manifest: ManifestFile) -> bool:
    return posixpath.basename(manifest.path) == "wav.scp"


def _lacks_only_audio(fault: Fault) -> bool:
    """Return whether a manifest entry failed only because its audio is unusable, so that its text can be read."""
    return fault.reason in (Reason.NO_AUDIO, Reason.PIPE_REFUSED) or bool(_ONLY_AUDIO_IS_UNUSABLE.search(fault.detail))


class _TestSetReader:
    """Accumulates the passages and the audio of one test set, file by file."""

    def __init__(self) -> None:
        self._passages: list[Passage] = []
        self._listed_spans: dict[AudioLocation, list[Span]] = defaultdict(list)  # for the audio that manifests list
        self._unlisted_audio: list[AudioLocation] = []  # audio that no manifest lists
        self._handled_paths: set[str] = set()  # files that have been read as part of a manifest

    def _add_recording(self, recording: Recording, texts: dict[str, list[str]]) -> None:
        """Add a recording's transcripts and translations to `texts`, by language, and note the spans of its audio."""
        for part in recording.parts:
            cues = list(part.cues)
            texts[recording.language] += [cue.text for cue in part.cues]
            for translation in part.translations:
                cues += translation.cues
                texts[translation.language] += [cue.text for cue in translation.cues]
                if translation.transcript:
                    texts[recording.language].append(translation.transcript)
            if part.audio.kind != "command":
                self._listed_spans[part.audio] += [cue.span or WHOLE_FILE for cue in cues]

    def _read_manifest(self, manifest: ManifestFile, is_owsmith_corpus: bool) -> None:
        """Read a manifest with the build's own reader, and again as a text file if that reader may have missed text."""
        texts: dict[str, list[str]] = defaultdict(list)
        is_complete = True
        # With pipes allowed, an entry that names a command gives its text. The command is never run.
        for number, utterance in enumerate(read_utterances(replace(manifest, allow_pipes=True))):
            recording, fault = utterance.recording, utterance.recording.fault
            if not fault:
                self._add_recording(recording, texts)
                continue
            # A file that fails before its first entry may still be plain text, as supervisions without recordings are.
            failed_at_start = number == 0 and recording.id == manifest.name
            if is_owsmith_corpus or not (_lacks_only_audio(fault) or failed_at_start):
                raise ValueError(fault.detail)
            is_complete = False
        self._passages += [Passage(tuple(sentences), language) for language, sentences in texts.items()]
        self._handled_paths.update(files_read_with(manifest))
        # A build takes one text field of a row, and a translation only if its language is known. Here all count.
        if not is_complete or (_TABLE_SUFFIX.search(manifest.path) and not is_owsmith_corpus):
            self._passages += read_text_file(manifest.sibling("text") if _is_kaldi(manifest) else manifest.path)

    def _read_archive(self, path: str) -> None:
        """Add the audio in a tar that no manifest lists. Raises `ValueError` if the tar may also hold text."""
        with storage.open_to_read(path) as file, tarfile.open(fileobj=file) as archive:
            for member in archive:
                name = posixpath.basename(member.name)
                if member.isfile() and is_media_name(name):
                    self._unlisted_audio.append(AudioLocation(path, "tar", posixpath.splitext(member.name)[0]))
                elif member.isfile() and not (name.startswith(".") or _FILE_WITHOUT_TEXT.fullmatch(name)):
                    raise ValueError(f"it holds {name}, so unpack it")

    def _read_files(self, paths: list[str]) -> None:
        """Read the files that no manifest has accounted for, as audio or as text."""
        listed = {storage.real_path(path) for path in {location.path for location in self._listed_spans}}
        for path in paths:
            if path in self._handled_paths or storage.real_path(path) in listed:
                continue
            with _errors_as_user_errors(path):
                if is_media_name(path):
                    self._unlisted_audio.append(AudioLocation(path))
                elif TAR_NAME.search(path):
                    self._read_archive(path)
                elif storage.is_file(path):
                    self._passages += read_text_file(path)
                else:
                    raise ValueError("it is a broken link, a pipe or a device")

    def _walk(self, path: str) -> list[str]:
        """Return the files below a folder that may hold test data. An owsmith corpus among them is read at once."""
        files = []
        for folder, folders, names in storage.walk(path):
            if is_corpus(folders, names):
                self.read(folder)
                folders.clear()
                continue
            for name in names:
                if not name.startswith(".") and (is_media_name(name) or not _FILE_WITHOUT_TEXT.fullmatch(name)):
                    files.append(storage.join(folder, name))
        return files

    def read(self, path: str) -> None:
        """Read the manifests at or below a path, and then every other file."""
        is_folder = storage.is_folder(path)
        is_owsmith_corpus = is_corpus_folder(path)
        files = [] if is_folder else [path]
        for item in find_inputs(path):
            if isinstance(item, ManifestFile):
                if item.reader is read_stm:  # as a text file, it gives its spans to audio that lies anywhere in the set
                    continue
                with _errors_as_user_errors(item.path):
                    self._read_manifest(item, is_owsmith_corpus)
            elif item.media:  # its captions count even if they are named like a file without test text
                files += [storage.join(item.folder, name) for name, _ in item.captions]
        if is_folder and not is_owsmith_corpus:
            files += self._walk(path)
        self._read_files(sorted(set(files)))

    def contents(self) -> RawTestSet:
        """Return what has been read. Audio that no manifest lists counts whole, unless STM or CTM gives its spans."""
        segments: dict[str, list[Span]] = defaultdict(list)
        for passage in self._passages:
            for file, span in passage.segments:
                segments[file_stem(file) if is_media_name(file) else file].append(span)
        clips = [ExcludedAudio(audio, spans or [WHOLE_FILE]) for audio, spans in self._listed_spans.items()]
        for audio in self._unlisted_audio:
            stem = posixpath.basename(audio.member) or file_stem(audio.path)
            clips.append(ExcludedAudio(audio, segments.get(stem, [WHOLE_FILE])))
        return RawTestSet([passage for passage in dict.fromkeys(self._passages) if passage.sentences], clips)


def read_test_set(path: str) -> RawTestSet:
    """Read a test set from a file or a folder, without decoding its audio.

    Raises `UserError` for a file that cannot be read, since its text would leak into training.
    """
    reader = _TestSetReader()
    with _errors_as_user_errors(path):
        reader.read(path)
    return reader.contents()
