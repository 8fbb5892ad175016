"""Write and read attribution.csv, which gives the credit that CC BY requires for each recording in the corpus."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from owsmith.io import storage
from owsmith.io.text_files import open_decompressed
from owsmith.pipeline.corpus.files import write_lines
from owsmith.schemas.corpus import CorpusFile
from owsmith.schemas.recording import Recording

ATTRIBUTION_FILE = "attribution.csv"
# The byte order mark makes Excel read UTF-8.
_HEADER = "\ufeffrecording_id,title,author,channel_id,source_url,license,license_url,license_checked,changes\r\n"
_CHANGES = "audio cut and resampled; captions cleaned and retimed"


def _license_url(recording: Recording) -> str:
    """Return the URL of a recording's licence, or an empty string if none is known."""
    if match := re.fullmatch(r"CC-(BY[A-Z-]*)-(\d\.\d)", recording.license):
        return f"https://creativecommons.org/licenses/{match[1].lower()}/{match[2]}/"
    if recording.license == "CC0":
        return "https://creativecommons.org/publicdomain/zero/1.0/"
    # YouTube names no version of the licence.
    on_youtube = (recording.source_url or "").startswith("https://www.youtube.com/")
    return "https://www.youtube.com/t/creative_commons" if on_youtube and recording.license == "CC-BY" else ""


def _escape_cell(text: str | None) -> str:
    """Collapse whitespace, and put an apostrophe before text that a spreadsheet would run as a formula."""
    return re.sub(r"^(?=[=+@-])", "'", " ".join((text or "").replace("\0", " ").split()))


def attribution_line(recording: Recording) -> bytes:
    """Return a recording's line of attribution.csv."""
    cells = [recording.id, recording.title, recording.author, recording.channel_id, recording.source_url]
    cells += [recording.license, _license_url(recording), recording.license_checked, _CHANGES]
    line = io.StringIO()
    # Quoted, since a spreadsheet that splits at semicolons would find formulas after them too.
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(map(_escape_cell, cells))
    return line.getvalue().encode()


def _read_lines(path: str) -> Iterator[bytes]:
    with open_decompressed(path) as file:
        yield from file


def read_attribution(corpus: str) -> Iterator[dict[str, str]]:
    """Yield each row of a corpus's attribution.csv as a dict, or nothing if the file is absent."""
    path = storage.join(corpus, ATTRIBUTION_FILE)
    if not storage.is_file(path):
        return
    rows = csv.reader(line.decode("utf-8-sig", errors="replace") for line in _read_lines(path))
    names = next(rows, [])
    for cells in filter(None, rows):
        yield {name: re.sub(r"^'(?=[=+@-])", "", cell) for name, cell in zip(names, cells, strict=False)}


def merge_attribution(piece_paths: Iterable[str], work: str) -> CorpusFile:
    """Concatenate files of attribution lines into attribution.csv in the work folder."""
    return write_lines(
        work, ATTRIBUTION_FILE, "attribution", chain(*map(_read_lines, sorted(piece_paths))), _HEADER.encode()
    )


def write_attribution_without(recording_ids: Collection[str], corpus: str, work: str) -> CorpusFile:
    """Copy a corpus's attribution.csv to the work folder, leaving out some recordings."""
    removed_ids = set(map(_escape_cell, recording_ids))
    lines = _read_lines(storage.join(corpus, ATTRIBUTION_FILE))
    header = next(lines)
    kept = (line for line in lines if next(csv.reader([line.decode(errors="replace")]))[0] not in removed_ids)
    return write_lines(work, ATTRIBUTION_FILE, "attribution", kept, header)
