"""Detect machine-generated captions by the heuristics of the Whisper paper, adapted to any script."""

from itertools import pairwise

import regex

from owsmith.schemas.evidence import MachineSigns

_MIN_TEXT_CHARS = 200  # a shorter text may lack a comma or a capital by accident
_MIN_RARER_CASE_FRACTION = 0.002  # of the cased letters; with less, the text is in one case
_MAX_CHARS_PER_PUNCTUATION_MARK = 500
_MAX_REPEATED_LINE_FRACTION = 0.1
_SHORT_LINE_CHARS = 10  # a line up to this long may be repeated in any transcript

PUNCTUATION = ".,!?;:…。，、！？،؟।॥።፣၊။"
UNPUNCTUATED_SCRIPTS = r"\p{Thai}\p{Lao}\p{Khmer}\p{Tibetan}"
_PUNCTUATION_MARK = regex.compile(rf"[{PUNCTUATION}](?!\d)")
_UNPUNCTUATED_SCRIPT = regex.compile(f"[{UNPUNCTUATED_SCRIPTS}]")


def lacks_case_and_punctuation(texts: list[str]) -> bool:
    """Tell whether lines of any total length have neither punctuation nor mixed case.

    Text in a script that is written without punctuation, such as Thai, lacks nothing.
    """
    text = " ".join(texts)
    has_both_cases = regex.search(r"\p{Lu}", text) and regex.search(r"\p{Ll}", text)
    return not (has_both_cases or _PUNCTUATION_MARK.search(text) or _UNPUNCTUATED_SCRIPT.search(text))


def detect_machine_captions(texts: list[str]) -> MachineSigns:
    """Check a track's lines for a single case, missing punctuation and repeats. A short track shows none of them."""
    text = " ".join(texts)
    if len(text) < _MIN_TEXT_CHARS:
        return MachineSigns()
    upper = len(regex.findall(r"\p{Lu}", text))
    lower = len(regex.findall(r"(?!\p{Georgian})\p{Ll}", text))  # Georgian is written in what Unicode calls lower case
    script_has_case = upper + lower > len(text) / 2
    script_has_punctuation = len(_UNPUNCTUATED_SCRIPT.findall(text)) < len(text) / 2
    punctuation_marks = len(_PUNCTUATION_MARK.findall(text))
    # Each text counts once, since a drill or a chorus says the same line again and again.
    repeated = {
        previous for previous, line in pairwise(texts) if len(previous) > _SHORT_LINE_CHARS and previous in line
    }
    return MachineSigns(
        one_case=script_has_case and min(upper, lower) < _MIN_RARER_CASE_FRACTION * (upper + lower),
        no_punctuation=script_has_punctuation and punctuation_marks < len(text) / _MAX_CHARS_PER_PUNCTUATION_MARK,
        repeats=len(repeated) > max(_MAX_REPEATED_LINE_FRACTION * len(texts), 1),
    )
