"""Store a shard as one audio file per window, as ESPnet and NeMo need, with an index in NeMo's manifest format."""

import hashlib
import json
import posixpath
from collections.abc import Iterable, Iterator

from owsmith.io import storage
from owsmith.io.text_files import read_json_lines
from owsmith.language.codes import to_iso639_3, to_short_code
from owsmith.pipeline.corpus.files import write_lines
from owsmith.schemas.corpus import CorpusFile, Row
from owsmith.schemas.window_ids import transcript_id

_RENAMED_COLUMNS = {"recording_id": "source_recording_id", "start": "source_start"}
_LANGUAGE_COLUMNS = {"language": "source_lang", "target_language": "target_lang"}


def clip_folder(index_path: str) -> str:
    """Return the folder that holds the audio files of a clip index."""
    return index_path.removesuffix(".jsonl")


def json_line(row: Row) -> bytes:
    return (json.dumps(row) + "\n").encode()


def write_clips(folder: str, path: str, rows: Iterable[Row]) -> CorpusFile:
    """Write each row's audio file, and the clip index at `path` within `folder`. Return the index's entry."""

    def index_lines() -> Iterator[bytes]:
        written = set()
        for row in rows:
            content, suffix = row["audio"]["bytes"], posixpath.splitext(row["audio"]["path"])[1]
            name = transcript_id(row) + suffix
            if name not in written:  # a translation shares its transcript's file
                storage.write_bytes(storage.join(folder, clip_folder(path), name), content)
                written.add(name)
            entry = {"audio_filepath": f"{posixpath.basename(clip_folder(path))}/{name}"}
            entry |= {_RENAMED_COLUMNS.get(column, column): value for column, value in row.items() if column != "audio"}
            entry |= {name: to_short_code(entry.pop(column)) for column, name in _LANGUAGE_COLUMNS.items()}
            yield json_line(entry | {"sha256": hashlib.sha256(content).hexdigest()})

    return write_lines(folder, path, "audio", index_lines())


def read_clip_rows(path: str, window_ids: set[str] | None = None) -> Iterator[Row]:
    """Yield the window rows of a clip index with their audio: all of them, or those in `window_ids`."""
    for entry in read_json_lines(path):
        if window_ids is not None and entry["id"] not in window_ids:
            continue
        clip = storage.join(clip_folder(path), posixpath.basename(entry.pop("audio_filepath")))
        row = {column: entry.pop(name) for column, name in _RENAMED_COLUMNS.items()} | entry
        row |= {column: to_iso639_3(entry[name]) for column, name in _LANGUAGE_COLUMNS.items()}
        yield row | {"audio": {"bytes": storage.read_bytes(clip), "path": row["id"] + posixpath.splitext(clip)[1]}}
