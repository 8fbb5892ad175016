"""Split subtitles that show two languages at once into a track for each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import regex

from owsmith.language.codes import confusable_languages, language_probability, most_probable_language
from owsmith.models.scoring.text_lid import text_language_probabilities
from owsmith.pipeline.text.clean import strip_markup
from owsmith.schemas.recording import Cue

_MIN_TWO_ROW_FRACTION = 0.6  # of the cues
_MIN_TWO_ROW_CUES = 3
_MIN_PROBABILITY = 0.5  # of each row's language, over the whole track
_MIN_ORDERED_FRACTION = 0.7
_SAMPLE_CUES = 200
# Two languages in one row are separated by a mark, or else by the change between Latin letters and another script.
_SEPARATOR = regex.compile(r"\s/+\s|[|／]")
_OTHER_SCRIPT = regex.compile(r"[¿¡«„「『（]?[^\P{L}\p{Latin}\p{Common}][\p{M}\p{P}]*")


def _merge_simultaneous(cues: Sequence[Cue]) -> list[Cue]:
    """Join the cues that have the same times, as an ASS file's two styles do."""
    merged = []
    for span, group in groupby(cues, lambda cue: cue.span):
        same = list(group)
        merged += [replace(same[0], text="\n".join(cue.text for cue in same))] if span else same
    return merged


def _split_in_two(row: str) -> list[str]:
    """Return the two parts of a row that may be in two languages, or else the row."""
    text = strip_markup(row).strip()
    if len(parts := _SEPARATOR.split(text)) == 2:
        return [part.strip() for part in parts]
    if letters := list(_OTHER_SCRIPT.finditer(text)):
        start, end = letters[0].start(), letters[-1].end()
        words_before, words_after = len(text[:start].split()), len(text[end:].split())
        if max(words_before, words_after) > 1:  # one word is as likely to be a name
            cut = start if words_before > words_after else end
            return [text[:cut].strip(), text[cut:].strip()]
    return [row]


def _rows(cue: Cue) -> list[str]:
    return [row for row in cue.text.replace("\\N", "\n").split("\n") if strip_markup(row).strip()]


def _probabilities(rows: Sequence[str]) -> dict[str, float]:
    return text_language_probabilities(strip_markup(" ".join(rows)))


def _lead(row: str, upper: str, lower: str) -> float:
    """Return how much likelier a row is to be in the upper language than in the lower."""
    probabilities = _probabilities([row])
    return language_probability(probabilities, upper) - language_probability(probabilities, lower)


def _split_point(rows: list[str], upper: str, lower: str) -> int:
    """Return how many of a cue's rows are in the upper language."""
    if len(rows) == 2:
        return 1
    leads = [_lead(row, upper, lower) for row in rows]
    candidates = range(1, len(rows)) if len(rows) > 2 else range(len(rows) + 1)
    return max(candidates, key=lambda count: sum(leads[:count]))


def _split_rows(merged: list[Cue], rows_by_cue: list[list[str]]) -> dict[str, list[Cue]]:
    """Return the cues of each language if the upper rows are in one and the lower rows in another, or else nothing."""
    doubles = [rows for rows in rows_by_cue if len(rows) > 1]
    if len(doubles) < max(_MIN_TWO_ROW_FRACTION * len(merged), _MIN_TWO_ROW_CUES):
        return {}
    sample = doubles[:: 1 + len(doubles) // _SAMPLE_CUES]
    of_upper, of_lower = (_probabilities([rows[position] for rows in sample]) for position in (0, -1))
    upper, lower = most_probable_language(of_upper), most_probable_language(of_lower)
    is_sure = min(language_probability(of_upper, upper), language_probability(of_lower, lower)) >= _MIN_PROBABILITY
    if lower in confusable_languages(upper) or not is_sure:
        return {}
    # Language ID may give the halves of one text two close languages by chance, but not in cue after cue.
    ordered = sum(_lead(rows[0], upper, lower) > 0 > _lead(rows[-1], upper, lower) for rows in sample)
    if ordered < _MIN_ORDERED_FRACTION * len(sample):
        return {}
    tracks: dict[str, list[Cue]] = {upper: [], lower: []}
    for cue, rows in zip(merged, rows_by_cue, strict=True):
        count = _split_point(rows, upper, lower)
        for language, own_rows in ((upper, rows[:count]), (lower, rows[count:])):
            if own_rows:
                tracks[language].append(replace(cue, text="\n".join(own_rows)))
    return tracks


def split_languages(cues: Sequence[Cue]) -> dict[str, list[Cue]]:
    """Return the cues of each language if they show two, one above the other or side by side, or else nothing."""
    merged = _merge_simultaneous(cues)
    rows_by_cue = list(map(_rows, merged))
    if tracks := _split_rows(merged, rows_by_cue):
        return tracks
    parts_by_cue = [_split_in_two(rows[0]) if len(rows) == 1 else rows for rows in rows_by_cue]
    return _split_rows(merged, parts_by_cue) if parts_by_cue != rows_by_cue else {}
