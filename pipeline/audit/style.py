"""Detect how caption lines are written: their script, and the style features that a model would imitate."""

import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from owsmith.pipeline.audit.columns import Categorical, to_mask
from owsmith.pipeline.text.machine_captions import PUNCTUATION, UNPUNCTUATED_SCRIPTS

# A punctuation name that is also a common word, such as "period", counts only at the end of a line.
_SPOKEN_PUNCTUATION = (
    r"(?i)\b(comma|semi-?colon|question[ -]?mark|exclamation[ -]?(mark|point)|(double|single|close|end)-quote|unquote"
    r"|komma|fragezeichen|virgule|virgola|vírgula|przecinek)\b|запятая|逗号|句号|読点|句点"
    r"|\b(period|full[ -]stop|punkt|punto|ponto|kropka)\.?$"
)
_STRAY_CHARACTERS = r"[\x{FFFD}\x{E000}-\x{F8FF}<>{}\[\]|\\^~_*`]|[ÃÂÐÑ][\x{80}-\x{BF}]|â€"
_RENAMED_SCRIPTS = {"CJK": "Han", "HIRAGANA": "Kana", "KATAKANA": "Kana", "KATAKANA-HIRAGANA": "Kana"}
_VOTING_POSITIONS = (1, 6)  # the characters of a line that vote on its script

# Each style feature, with the fraction of a channel's lines that must show it for the channel to have it.
STYLE_FEATURES = {
    "all_capitals": 0.8,
    "no_capitals": 0.95,
    "no_punctuation": 0.97,
    "spoken_punctuation": 0.1,
    "stray_characters": 0.05,
}


def style_features(text: pa.Array, language: Categorical) -> dict[str, np.ndarray]:
    """Return, for each style feature, a mask of the lines that show it."""
    has_punctuation = to_mask(pc.match_substring_regex(text, f"[{PUNCTUATION}{UNPUNCTUATED_SCRIPTS}]"))
    is_georgian = language.is_in("kat")  # Unicode classes its ordinary letters as lower case
    return {
        "all_capitals": to_mask(pc.utf8_is_upper(text)),
        "no_capitals": to_mask(pc.utf8_is_lower(text)) & ~is_georgian,
        "no_punctuation": ~has_punctuation,
        "spoken_punctuation": to_mask(pc.match_substring_regex(text, _SPOKEN_PUNCTUATION)),
        "stray_characters": to_mask(pc.match_substring_regex(text, _STRAY_CHARACTERS)),
    }


@cache
def _script_of(character: str) -> str:
    """Return a letter's script, from the first word of its Unicode name, or "" for any other character."""
    if not character or unicodedata.category(character)[0] not in "LM":
        return ""
    first_word = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "").partition(" ")[0]
    return _RENAMED_SCRIPTS.get(first_word, first_word.title())


def script_votes(text: pa.Array) -> dict[str, np.ndarray]:
    """Return, for each script that occurs, the number of votes that it gets from each line."""
    votes: dict[str, np.ndarray] = {}
    for position in _VOTING_POSITIONS:
        characters = Categorical(pc.utf8_slice_codeunits(text, position, position + 1))
        scripts = np.array([_script_of(character) for character in characters.categories])
        for script in set(scripts.tolist()) - {""}:
            votes[script] = votes.get(script, 0) + (scripts == script)[characters.codes].astype(int)
    return votes
