"""Read WebDataset tars, such as Emilia's, in which each audio file has a `.json` or a `.txt` of its name beside it."""

import posixpath
import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from owsmith.io.text_files import decode_text
from owsmith.pipeline.ingest.archives import tar_entries
from owsmith.pipeline.ingest.formats.columns import field_text, with_named_columns
from owsmith.pipeline.ingest.formats.rows import row_to_utterance
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.media_files import is_media_name
from owsmith.pipeline.ingest.parsing import parse_row
from owsmith.schemas.corpus import Row
from owsmith.schemas.recording import AudioLocation

_MAX_TEXT_BYTES = 2**24
_SNIFFED_SAMPLES = 3
_EMILIA_FOLDER = re.compile(r"/Emilia(-YODAS)?/[A-Z]{2}/[^/]+$")


class _Sample(NamedTuple):
    key: str
    audio_member: str  # without its suffix; empty if the sample has no audio
    contents: dict[str, bytes]  # of its `.json` and its `.txt`, by suffix

    def row(self, manifest: ManifestFile) -> Row:
        row = parse_row(decode_text(self.contents[".json"])) if ".json" in self.contents else {}
        if ".txt" in self.contents:
            row["text"] = decode_text(self.contents[".txt"])
        return with_named_columns(row, manifest.columns)


def _key(name: str) -> str:
    """Return a member's name up to the first dot of its last component, which the members of a sample share."""
    folder, base = posixpath.split(posixpath.normpath(name))
    return posixpath.join(folder, base.partition(".")[0])


def _samples(path: str) -> Iterator[_Sample]:
    for key, entries in groupby(tar_entries(path), lambda pair: _key(pair[0].name)):
        audio_member, contents = "", {}
        for entry, archive in entries:
            stem, suffix = posixpath.splitext(entry.name)
            if is_media_name(entry.name):
                audio_member = audio_member or stem
            elif suffix in (".json", ".txt") and entry.size <= _MAX_TEXT_BYTES and (file := archive.extractfile(entry)):
                contents[suffix] = file.read()
        if posixpath.basename(key):  # and so not hidden, as macOS's resource forks are
            yield _Sample(key, audio_member, contents)


def is_webdataset(manifest: ManifestFile) -> bool:
    """Return whether one of a tar's first samples has audio and text. Other corpora's tars hold audio alone."""
    samples = islice(_samples(manifest.path), _SNIFFED_SAMPLES)
    return any(sample.audio_member and field_text(sample.row(manifest), "text") for sample in samples)


def read_webdataset(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield an utterance for each sample. The audio is passed over."""
    emilia = _EMILIA_FOLDER.search(manifest.path)
    license = ("CC-BY-4.0" if emilia[1] else "CC-BY-NC-4.0") if emilia else ""

    def parse(sample: _Sample) -> list[Utterance]:
        audio = AudioLocation(manifest.path, "tar", sample.audio_member or sample.key)
        return [row_to_utterance(manifest, sample.row(manifest), audio, sample.key, corpus_license=license)]

    return manifest.parse_entries(((sample.key, sample) for sample in _samples(manifest.path)), parse)
