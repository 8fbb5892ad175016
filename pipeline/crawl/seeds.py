"""Turn the seeds that a user gives (queries, URLs and files of them) into videos and listing URLs."""

import csv
import re
import zlib
from collections.abc import Iterator

from owsmith.io import storage
from owsmith.io.text_files import read_head
from owsmith.pipeline.crawl.urls import is_search, looks_like_url, parse_listing_url, parse_video_id, search_url
from owsmith.pipeline.crawl.wikipedia import is_titles_dump, read_keywords
from owsmith.pipeline.ingest.parsing import read_text_lines
from owsmith.schemas.crawl import Video
from owsmith.schemas.errors import UserError

MAX_QUERY_CHARS = 200
_LOOKS_LIKE_FILE = re.compile(r"\.(txt|csv|tsv|lst|gz|bz2)$|^[.~]{0,2}/", re.I)
_COLUMN_HEADINGS = {"keyword", "keywords", "query", "queries", "url", "urls", "seed", "seeds"}


def _without_secrets(url: str) -> str:
    """Return a URL without its credentials and its query string, for an error message."""
    return re.sub(r"//[^/]*@|\?.*", lambda match: "//" if match[0].startswith("/") else "", url)


def _parse_seed(text: str, location: str = "") -> Video | str:
    """Return the video or the listing URL that a URL, an id or a query stands for. `location` is for error messages."""
    if video_id := parse_video_id(text):
        return Video(video_id)
    if url := parse_listing_url(text):
        return url
    if looks_like_url(text):
        shown = _without_secrets(text)
        raise UserError(f"{shown:.100}{location} is not a YouTube video, playlist or channel: check the address.")
    if len(text) > MAX_QUERY_CHARS or re.search(r"[\0-\x08\ud800-\udfff]", text):
        raise UserError(f"The query {text[:20]!a}{location} is not text of up to {MAX_QUERY_CHARS} characters: fix it.")
    return search_url(" ".join(text.split()))


def _read_seed_lines(path: str) -> Iterator[tuple[int, str]]:
    """Yield `(line number, seed)`, skipping comments and a heading. Of a CSV or TSV file, read the first column."""
    is_table = path.lower().endswith((".csv", ".tsv"))
    delimiters = "\t" if path.lower().endswith(".tsv") else ",;\t"
    delimiter = max(delimiters, key=read_head(path).count)
    for number, line in read_text_lines(path):
        first_cell = next(csv.reader([line], delimiter=delimiter))[0] if is_table else line
        seed = first_cell.strip()
        is_heading = number == 1 and seed.lower() in _COLUMN_HEADINGS
        if seed and not seed.startswith("# ") and not is_heading:
            yield number, seed


def seed_file_path(seed: str) -> str | None:
    """Return the absolute path if the seed is a file, and None if not. One that only looks like a file is an error."""
    if not re.match(r"https?://", seed):
        path = storage.absolute(seed)
        if storage.is_file(path):
            return path
    if _LOOKS_LIKE_FILE.search(seed) and not looks_like_url(seed):
        raise UserError(f"The seed {seed} is not a file: check the path.")
    return None


def read_seed(seed: str) -> Iterator[Video | str]:
    """Yield the videos and the listing URLs that a seed stands for: one, or many if it is a file."""
    if not seed.strip():
        raise UserError("A seed is empty: give a query, an address or a file.")
    path = seed_file_path(seed)
    if not path:
        yield _parse_seed(seed.strip())
        return
    try:
        if is_titles_dump(path):
            yield from map(search_url, read_keywords(path))
        else:
            for number, line in _read_seed_lines(path):
                yield _parse_seed(line, f" in line {number} of {seed}")
    except (EOFError, zlib.error, csv.Error) as error:
        raise UserError(f"The seed file {seed} cannot be read ({error}): fetch or save it again.") from error


def default_depth(target: Video | str) -> int:
    """Return 1 for a search and 0 otherwise, since a user who names a video, playlist or channel wants just that."""
    return 1 if isinstance(target, str) and is_search(target) else 0
