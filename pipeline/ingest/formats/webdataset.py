"""Read WebDatasets, such as Emilia, in which each audio file has a `.json` or a `.txt` of its name beside it."""

import posixpath
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from owsmith.io.text_files import decode_text, read_head
from owsmith.pipeline.ingest.archives import tar_entries
from owsmith.pipeline.ingest.formats.columns import field_text, row_span, with_named_columns
from owsmith.pipeline.ingest.formats.rows import row_to_utterance
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.media_files import is_media_name
from owsmith.pipeline.ingest.parsing import file_stem, parse_row
from owsmith.schemas.corpus import Row
from owsmith.schemas.recording import AudioLocation

_MAX_TEXT_BYTES = 2**24
_SNIFFED_SAMPLES = 3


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

    def parse(sample: _Sample) -> list[Utterance]:
        audio = AudioLocation(manifest.path, "tar", sample.audio_member or sample.key)
        return [row_to_utterance(manifest, sample.row(manifest), audio, sample.key)]

    return manifest.parse_entries(((sample.key, sample) for sample in _samples(manifest.path)), parse)


def is_unpacked_sample(manifest: ManifestFile, head: str) -> bool:
    """Return whether a `.json`, which starts with `head`, is one row with text of the audio file that has its name."""
    try:
        row = with_named_columns(parse_row(head), manifest.columns)
    except ValueError, RecursionError:
        return False
    is_of_other_audio = file_stem(field_text(row, "audio")) not in ("", file_stem(manifest.path))
    return bool(field_text(row, "text")) and not (is_of_other_audio or row.keys() & {"segments", "offset"})


def read_unpacked_sample(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterance of a `.json` that has been unpacked from its tar, beside its audio."""
    audio, key = AudioLocation(manifest.sibling(manifest.media_name)), posixpath.splitext(manifest.name)[0]

    def parse(text: str) -> list[Utterance]:
        row = with_named_columns(parse_row(text.lstrip("\ufeff")), manifest.columns)
        return [row_to_utterance(manifest, row, audio, key, row_span(row) if field_text(row, "audio") else None)]

    return manifest.parse_entries([(key, read_head(manifest.path))], parse)
