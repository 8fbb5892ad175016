"""Find lines whose text also stands elsewhere: in a test set, or in a held-out split."""

from collections.abc import Iterable, Iterator
from itertools import chain, compress

import numpy as np

from owsmith.models.text_language import read_languages
from owsmith.pipeline.select.selection import Selection
from owsmith.pipeline.select.shingles import Shingler
from owsmith.pipeline.sources.test_sets import read_test_set
from owsmith.pipeline.text.spoken import spoken_form
from owsmith.schemas.languages import likeliest
from owsmith.schemas.reasons import Reason
from owsmith.schemas.words import split_words

MIN_SENTENCE_WORDS = 5  # a shorter sentence is common property
# Sets the phrases of held-out subtitles apart. Nobody says those words there, so they cost no transcript its place.
_SUBTITLES = np.uint64(0x5B717135)


def _as_said(texts: Iterable[tuple[str, str]]) -> tuple[Shingler, np.ndarray]:
    """The texts' words end to end, and where each text starts. "Mr. Lee, 42" then equals "MISTER LEE FORTY TWO"."""
    words: list[str] = []
    starts = [0]
    for text, language in texts:
        for word in spoken_form(text, language):
            words += split_words(word.readings[0] if word.readings else word.text)
        starts.append(len(words))
    return Shingler(words), np.array(starts)


def phrases_of(texts: Iterable[tuple[str, str]], length: int) -> np.ndarray:
    """Hashes of each run of `length` words, and of each whole text that is shorter. Texts come with a language."""
    shingler, starts = _as_said(texts)
    sizes = np.diff(shingler.weights[starts])
    short = (sizes >= MIN_SENTENCE_WORDS) & (sizes < length)
    return merge_phrases([shingler.shingles(length)[0], shingler.hashes(starts[:-1][short], starts[1:][short])])


def merge_phrases(parts: Iterable[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, np.uint64), *parts]))


def test_set_phrases(path: str, length: int) -> np.ndarray:
    def phrases(sentences: list[str]) -> np.ndarray:
        language = likeliest(read_languages(" ".join(sentences[:200])))
        return phrases_of(((sentence, language) for sentence in sentences), length)

    return merge_phrases(map(phrases, read_test_set(path)))


def _kept_texts(selection: Selection) -> list[dict[range, tuple[str, str]]]:
    """The kept lines, and their translations into each language: each text with its language, by its lines."""
    if not (kept := set(selection.kept)):
        return []
    evidence = selection.measured.evidence()
    lines_in_order = selection.kept_lines(evidence).items()
    spoken = {range(at, at + 1): (line.text, evidence.language_of_text(line)) for at, line in lines_in_order}
    translated: dict[str, dict[range, tuple[str, str]]] = {}
    for each in evidence.renderings:
        if each.language in selection.targets and kept.issuperset(lines := range(each.first, each.end)):
            translated.setdefault(each.language, {})[lines] = each.text, each.language
    return [spoken, *translated.values()]


def kept_phrases(selection: Selection, length: int) -> np.ndarray:
    phrases = merge_phrases(phrases_of(texts.values(), length) for texts in _kept_texts(selection))
    return phrases ^ _SUBTITLES if selection.is_subtitled else phrases


def among(hashes: np.ndarray, phrases: np.ndarray) -> np.ndarray:
    """Which hashes are in a sorted array that is not empty."""
    return phrases[np.searchsorted(phrases, hashes) % len(phrases)] == hashes


def overlapping(
    texts: dict[range, tuple[str, str]], phrases: np.ndarray, length: int, is_subtitled: bool = False
) -> Iterator[int]:
    shingler, starts = _as_said(texts.values())
    depth = np.zeros(starts[-1] + 1, int)
    for size in np.arange(min(MIN_SENTENCE_WORDS, length), length + 0.5, 0.5):
        hashes, ends = shingler.shingles(size)
        found = np.flatnonzero(among(hashes, phrases) | (is_subtitled and among(hashes ^ _SUBTITLES, phrases)))
        np.add.at(depth, found, 1)
        np.add.at(depth, ends[found], -1)
    covered = np.diff(np.concatenate([[0], np.cumsum(np.cumsum(depth) > 0)])[starts])
    return chain.from_iterable(compress(texts, covered >= np.diff(starts).clip(1, 2)))


def drop_overlap(selection: Selection, phrases: np.ndarray, length: int, reason: Reason) -> Selection:
    """Drop each line that holds two or more words of one of the phrases, or nothing else, or whose translation does."""
    if not len(phrases):
        return selection
    hits = (
        index
        for texts in _kept_texts(selection)
        for index in overlapping(texts, phrases, length, selection.is_subtitled)
    )
    return selection.dropping(dict.fromkeys(hits, reason))
