"""Parse the lines, JSON values, times and file names in manifests, within limits on their size."""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from owsmith.io import storage
from owsmith.io.text_files import open_decompressed, open_text, read_head
from owsmith.pipeline.captions.webvtt import parse_timestamp
from owsmith.schemas.corpus import Row
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Span
from owsmith.schemas.units import Seconds

MAX_LINE_CHARACTERS = 64 * 2**20
MAX_JSON_BYTES = 512 * 2**20
_MAX_TIME_SECONDS = 1e9


def escape_surrogates(text: str) -> str:
    """Replace lone surrogates with backslash escapes.

    Arrow accepts only valid Unicode, which a file name or a JSON string need not be.
    """
    return text.encode("utf-8", "backslashreplace").decode()


def parse_seconds(value: Any) -> Seconds:
    """Parse a time as JSON, a clock or a spreadsheet writes it. The last point or comma is the decimal separator."""
    if isinstance(value, str) and ":" in value:
        seconds = parse_timestamp(value)
    elif isinstance(value, str):
        seconds = float(re.sub(r"\s|[.,'](?=.*[.,])", "", value).replace(",", "."))
    else:
        seconds = float(value)
    if not abs(seconds) < _MAX_TIME_SECONDS:  # also true of NaN
        raise ValueError(f"{value} is not a time")
    return seconds


def parse_span(start: Any, duration: Any) -> Span:
    """Parse a start time and a duration into a span."""
    return Span(parse_seconds(start), parse_seconds(start) + parse_seconds(duration))


def file_stem(path: str) -> str:
    """Return the file name in a POSIX or Windows path, without its last suffix."""
    return posixpath.splitext(posixpath.basename(path.replace("\\", "/")))[0]


def read_text_lines(path: str) -> Iterator[tuple[int, str]]:
    """Yield the lines of a text file that are not blank, with their line numbers, counted from 1."""
    with open_text(path) as file:
        for number, raw_line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), start=1):
            line = raw_line.lstrip("\ufeff").rstrip("\n\0\x1a")
            if line.strip():
                yield number, line


def read_keyed_lines(path: str) -> Iterator[tuple[str, str]]:
    """Yield the pairs of a Kaldi-style table, whose lines are `<key> <value>`. A missing file yields nothing."""
    if not storage.exists(path):
        return
    for _, line in read_text_lines(path):
        key, *rest = line.split(maxsplit=1)
        yield key, "".join(rest).strip()


def read_json(path: str) -> Any:
    """Load a file that holds one JSON value. Raises `BadRecording` if it is over `MAX_JSON_BYTES` uncompressed."""
    with open_decompressed(path) as file:
        file.seek(MAX_JSON_BYTES)
        if file.read(1):
            limit = f"the limit of {MAX_JSON_BYTES >> 20} MiB for one JSON value"
            raise BadRecording(Reason.TOO_LARGE, f"{posixpath.basename(path)} is over {limit}: split it, or use JSONL")
    with open_text(path) as text:
        return json.load(text)


def is_json_array(path: str) -> bool:
    """Return whether a JSON file holds one array, and not a value on each line."""
    return read_head(path).lstrip("\ufeff \t\r\n").startswith("[")


def read_json_entries(path: str) -> Iterator[tuple[int, str | Row]]:
    """Yield the numbered lines of a JSONL file, or the items of a JSON array.

    Lines are left to `parse_row`, so that one invalid line does not end the file.
    """
    if is_json_array(path):
        yield from enumerate(read_json(path), start=1)
    else:
        yield from read_text_lines(path)


def parse_row(entry: str | Row) -> Row:
    """Return an entry from `read_json_entries` as a dict."""
    row = json.loads(entry) if isinstance(entry, str) else entry
    if not isinstance(row, dict):
        raise ValueError("it is not a JSON object")
    return row
