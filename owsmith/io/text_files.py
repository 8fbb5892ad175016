"""Read text files in any encoding, which may be compressed."""

import bz2
import gzip
import io
import json
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TextIO, cast

import chardet

from owsmith.io import storage

_CANDIDATE_ENCODINGS = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
_HEAD_BYTES = 2**16
_ENCODING_SAMPLE_LINES = 500


def _encoding(content: bytes) -> str:
    return (
        chardet.detect(content, encoding_era=_CANDIDATE_ENCODINGS, max_bytes=len(content) or 1)["encoding"] or "utf-8"
    )


def decode_text(content: bytes) -> str:
    """Decode text of unknown encoding, replacing any invalid bytes."""
    return content.decode(_encoding(content), errors="replace")


def compression_of(path: str) -> Any:
    """Return the `open` function of the compression that a file's name states, or None."""
    return {".gz": gzip.open, ".bz2": bz2.open}.get(posixpath.splitext(path)[1].lower())


@contextmanager
def open_decompressed(path: str) -> Iterator[Any]:
    """Open a binary file for reading, and decompress it if its name ends in `.gz` or `.bz2`."""
    with storage.open_to_read(path) as file:
        unzip = compression_of(path)
        yield unzip(file) if unzip else io.BufferedReader(cast(Any, file))  # fsspec's `readline` takes no limit


def read_json_lines(path: str) -> Iterator[dict[str, Any]]:
    """Yield each object of a JSON Lines file, which may be compressed."""
    with open_decompressed(path) as file:
        yield from map(json.loads, file)


def read_head(path: str) -> str:
    """Return the first 64 KiB of a file as text, decompressing it if needed."""
    with open_decompressed(path) as file:
        return decode_text(file.read(_HEAD_BYTES))


@contextmanager
def open_text(path: str) -> Iterator[TextIO]:
    """Open a text file of any size and encoding for streaming, decompressing it if needed."""
    with open_decompressed(path) as file:
        lines = iter(partial(file.readline, _HEAD_BYTES), b"")
        # A manifest's first non-ASCII character may come after megabytes of ASCII.
        sample = next(lines, b"") + b"".join(
            islice((line for line in lines if not line.isascii()), _ENCODING_SAMPLE_LINES)
        )
    with open_decompressed(path) as file:
        yield io.TextIOWrapper(file, _encoding(sample), errors="replace")
