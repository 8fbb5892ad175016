"""Read GigaSpeech's JSON, which lists each long recording with its segments. It has 4 GB, so it is streamed."""

import posixpath
from collections.abc import Iterator

import ijson

from owsmith.io.text_files import open_decompressed
from owsmith.pipeline.ingest.formats.columns import row_span
from owsmith.pipeline.ingest.formats.rows import row_to_utterance
from owsmith.pipeline.ingest.manifests import ManifestFile, Utterance
from owsmith.schemas.corpus import Row

_HELD_OUT_SUBSETS = {"{DEV}": "dev", "{TEST}": "test"}


def _read_recordings(path: str) -> Iterator[tuple[str, Row]]:
    with open_decompressed(path) as file:
        try:
            for recording in ijson.items(file, "audios.item", use_float=True):
                yield str(recording["aid"]), recording
        except ijson.JSONError as error:
            raise ValueError(error) from error


def read_gigaspeech(manifest: ManifestFile) -> Iterator[Utterance]:
    """Yield an utterance for each segment of each recording."""
    is_english = posixpath.basename(manifest.path).lower().startswith("gigaspeech.")  # others borrow the layout

    def parse(recording: Row) -> Iterator[Utterance]:
        audio = manifest.locate_audio(recording["path"])
        for segment in recording["segments"]:
            row = segment | {
                "id": segment["sid"],
                "text": segment["text_tn"],
                "language": "eng" if is_english else "",
                "split": [_HELD_OUT_SUBSETS.get(subset, "train") for subset in segment.get("subsets", ())],
                "source_url": recording.get("url"),
            }
            row.pop("subsets", None)
            yield row_to_utterance(manifest, row, audio, recording["aid"], row_span(row))

    return manifest.parse_entries(_read_recordings(manifest.path), parse)
