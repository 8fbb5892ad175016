"""Read The People's Speech: JSONL with a source file's utterances in each line, and audio in a folder of its name."""

import posixpath
from collections.abc import Iterator

from owsmith.io import storage
from owsmith.io.disk_dict import DiskDict
from owsmith.pipeline.ingest.archives import tar_entries
from owsmith.pipeline.ingest.formats.known_ids import peoples_speech_license
from owsmith.pipeline.ingest.formats.rows import row_to_utterance
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.pipeline.ingest.parsing import file_stem, parse_row, read_json_entries
from owsmith.schemas.corpus import Row
from owsmith.schemas.recording import AudioLocation

_CREDIT = {"author": "The People's Speech", "source_url": "https://mlcommons.org/datasets/peoples-speech/"}


def _archives_by_member(folder: str) -> Iterator[tuple[str, str]]:
    """Yield each member of a folder's tars, without its suffix, and the tar's path. The manifest does not say which."""
    for name in storage.list_folder(folder)[1] if storage.is_folder(folder) else ():
        if name.endswith(".tar"):
            path = storage.join(folder, name)
            yield from ((posixpath.splitext(entry.name)[0], path) for entry, _ in tar_entries(path))


def read_peoples_speech(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield the utterances of one subset, whose audio is in tars or unpacked."""
    subset, license = file_stem(manifest.path), peoples_speech_license(manifest.path)
    with DiskDict(_archives_by_member(manifest.sibling(subset))) as archives:

        def parse(entry: str | Row) -> Iterator[Utterance]:
            source = parse_row(entry)
            data = source["training_data"]
            for name, text, milliseconds in zip(data["name"], data["label"], data["duration_ms"], strict=True):
                member = posixpath.splitext(name)[0]
                archive = archives.get(member) or archives.get(f"./{member}")
                audio = AudioLocation(archive, "tar", member) if archive else manifest.locate_audio(name, subset)
                row = {"text": text, "duration_ms": milliseconds, "language": "eng", "channel_id": source["identifier"]}
                yield row_to_utterance(manifest, _CREDIT | row, audio, member, corpus_license=license)

        yield from manifest.parse_entries(read_json_entries(manifest.path), parse)
