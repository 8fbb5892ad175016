"""Recognise a manifest by its name and its first bytes, and say which other files its reader uses."""

import csv
import posixpath
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import pyarrow.parquet as pq

from owsmith.io import storage
from owsmith.io.text_files import read_head
from owsmith.pipeline.ingest.formats import kaldi, lhotse, tables, transcript_tables, webdataset, yodas
from owsmith.pipeline.ingest.formats.gigaspeech import read_gigaspeech
from owsmith.pipeline.ingest.formats.librispeech import read_librispeech
from owsmith.pipeline.ingest.formats.parquet import find_audio_column, read_parquet
from owsmith.pipeline.ingest.formats.peoples_speech import read_peoples_speech
from owsmith.pipeline.ingest.formats.stm import read_stm
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.schemas.errors import BadRecording, StorageError

Reader = Callable[[ManifestFile], Iterator[Utterance]]

_TABLE_NAME = re.compile(r"\.(tsv|csv|txt)(\.gz)?$", re.I)
TAR_NAME = re.compile(r"\.(tar|tar\.gz|tgz)$", re.I)
# A JSON manifest's format is recognised by searching the start of the file for these patterns.
_JSON_READERS: dict[str, Reader] = {
    r'"audio_file(path|name)"\s*:|^\s*\{.*"file_name"\s*:': tables.read_nemo,
    r'"type"\s*:\s*"\w*Cut"|"supervisions"\s*:': lhotse.read_cuts,
    r'"recording_id"\s*:[^{}]*"start"\s*:[^{}]*"channel"\s*:': lhotse.read_supervisions,
    r'(?s)"audios"\s*:\s*\[.*"(aid|sid)"\s*:': read_gigaspeech,
    r'"training_data"\s*:\s*\{\s*"(duration_ms|label|name)"': read_peoples_speech,
    r'"utts"\s*:\s*\[\s*\[': yodas.read_resegmented,
}
# Each reader of a table without an audio column, with the table's name and its start.
_TRANSCRIPT_TABLES: list[tuple[str, re.Pattern[str], Reader]] = [
    (r"metadata.*", transcript_tables.LJ_SPEECH_START, transcript_tables.read_lj_speech),
    (r"transcripts\.txt", transcript_tables.MLS_START, transcript_tables.read_mls),
    (r".*\.tsv", transcript_tables.FLEURS_START, transcript_tables.read_fleurs),
    (r"asr_.*\.tsv", transcript_tables.VOXPOPULI_START, transcript_tables.read_voxpopuli),
]
# gzip and Arrow report a damaged file as an OSError too. A failure of the storage is told by its type, `StorageError`.
READ_ERRORS = (
    *(BadRecording, ValueError, LookupError, TypeError, EOFError, OSError),
    *(zlib.error, csv.Error, tarfile.TarError),
)


def _table_reader(manifest: ManifestFile) -> Reader | None:
    name, head = posixpath.basename(manifest.path), read_head(manifest.path).lstrip("\ufeff")
    if tables.find_header([line for line in head.splitlines() if line], manifest.columns):
        return tables.read_table
    for pattern, start, reader in _TRANSCRIPT_TABLES:
        if re.fullmatch(pattern, name, re.I) and start.match(head):
            return reader
    return None


def _json_reader(manifest: ManifestFile) -> Reader | None:
    head = read_head(manifest.path).lstrip("\ufeff")
    if manifest.media_name and webdataset.is_unpacked_sample(manifest, head):
        return webdataset.read_unpacked_sample
    for pattern, reader in _JSON_READERS.items():
        if re.search(pattern, head):
            return reader
    return tables.read_nemo if tables.names_audio_and_text(head, manifest.columns) else None


def _tar_reader(manifest: ManifestFile) -> Reader | None:
    is_named_as_yodas = yodas.YODAS_ARCHIVE.fullmatch(manifest.path)
    if is_named_as_yodas and any(map(storage.exists, yodas.text_files(manifest))):
        return yodas.read_yodas
    try:
        if webdataset.is_webdataset(manifest):
            return webdataset.read_webdataset
    except StorageError:
        raise
    except READ_ERRORS:  # it may hold the audio of another manifest, which will report the damage
        pass
    return yodas.read_yodas if is_named_as_yodas else None  # reading it says what is missing


def _detect_reader(manifest: ManifestFile) -> Reader | None:
    path, name = manifest.path, posixpath.basename(manifest.path)
    if name == "wav.scp":
        return kaldi.read_kaldi
    if name.endswith(".trans.txt"):
        return read_librispeech
    if name.lower().endswith(".stm"):
        return read_stm
    if TAR_NAME.search(name):
        return _tar_reader(manifest)
    if name.lower().endswith(".parquet"):
        with storage.open_to_read(path) as file:
            return read_parquet if find_audio_column(pq.read_schema(file)) else None
    if _TABLE_NAME.search(name):
        return _table_reader(manifest)
    return _json_reader(manifest) if lhotse.JSON_MANIFEST_NAME.search(name) else None


def with_detected_reader(manifest: ManifestFile) -> ManifestFile | None:
    """Return a file with the reader for its format, or None if it is not a manifest."""
    try:
        reader = _detect_reader(manifest)
    except StorageError:
        raise
    except READ_ERRORS:
        reader = read_parquet if manifest.path.endswith(".parquet") else tables.read_nemo  # it will fail again
    return reader and replace(manifest, reader=reader)


def files_read_with(manifest: ManifestFile) -> list[str]:
    """Return the manifest's path, and those at which its reader looks for further text and tables."""
    paths = [manifest.path]
    if manifest.reader is kaldi.read_kaldi:
        paths += map(manifest.sibling, (*kaldi.TABLE_NAMES, "segments"))
    elif manifest.reader is yodas.read_yodas:
        paths += yodas.text_files(manifest)
    elif manifest.reader is lhotse.read_supervisions:
        paths += map(manifest.sibling, lhotse.recording_manifests(manifest))
    return paths


def read_utterances(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield a manifest's utterances. If the file is damaged, yield those before the damage and then a faulty one."""
    try:
        yield from manifest.reader(manifest)
    except StorageError:
        raise
    except READ_ERRORS as error:
        if not manifest.part:
            yield manifest.faulty_utterance(manifest.name, error)
