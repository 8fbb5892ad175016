"""Choose search keywords from a dump of Wikipedia's titles, by the method that YODAS v3's authors describe."""

import heapq
import math
import re
import zlib
from array import array
from collections.abc import Iterator

from owsmith.io.text_files import open_text, read_head
from owsmith.language.words import split_words

MAX_KEYWORDS = 100_000  # over a year of searching at the default rate
_MIN_TITLE_CHARS, _MAX_TITLE_CHARS = 3, 30
_NUM_HASH_BUCKETS = 2**24  # words are counted by hash, so memory does not grow with the size of the dump
_DUMP_START = re.compile(r"\ufeff?((page_namespace\t)?page_title\s*$|\d+:\d+:\S)", re.M)
_INDEX_PREFIX = re.compile(r"^\d+:\d+:")  # "offset:page id:" in the index of a multistream dump
# Files, templates and DOIs. Each language has its own names for them, and all put a colon with no space after it.
_NOT_AN_ARTICLE = re.compile(r"^[^:]+:\S|\.(jpe?g|png|svg|gif|tiff?|og[gav]|webm|pdf)$|^doi\W", re.I)


def is_titles_dump(path: str) -> bool:
    """Return whether a file is a list of all titles, or the index of a multistream dump."""
    return bool(_DUMP_START.match(read_head(path)))


def _read_titles(path: str) -> Iterator[str]:
    """Yield the titles of articles that have a usable length and start with a letter."""
    with open_text(path) as file:
        for line in file:
            namespace, _, title = _INDEX_PREFIX.sub("", line.strip()).rpartition("\t")
            if namespace not in ("", "0") or title == "page_title":
                continue
            if not _MIN_TITLE_CHARS <= len(title) <= _MAX_TITLE_CHARS:
                continue
            title = title.replace("_", " ")
            if title[0].isalpha() and not _NOT_AN_ARTICLE.search(title):
                yield title


def _word_buckets(title: str) -> list[int]:
    return [zlib.crc32(word.encode()) % _NUM_HASH_BUCKETS for word in split_words(title)]


def read_keywords(path: str) -> list[str]:
    """Return up to `MAX_KEYWORDS` titles, likeliest first under a unigram model of all the titles."""
    counts = array("I", bytes(4 * _NUM_HASH_BUCKETS))
    total = 0
    for title in _read_titles(path):
        for bucket in _word_buckets(title):
            counts[bucket] += 1
            total += 1

    def negative_log_likelihood(title: str) -> float:
        # A title without words would score 0, and must come last.
        return sum(math.log(total / counts[bucket]) for bucket in _word_buckets(title)) or math.inf

    likeliest = heapq.nsmallest(MAX_KEYWORDS, _read_titles(path), key=negative_log_likelihood)
    return list({title.casefold(): title for title in likeliest}.values())
