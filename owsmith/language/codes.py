"""Convert language codes, and read the results of language ID.

A corpus uses ISO 639-3, with the macrolanguage's code where tools do not distinguish its members.
"""

from functools import lru_cache

import langcodes

UNDETERMINED = "und"

# ISO 639-3 has several codes for what Whisper, fastText and YouTube treat as one language.
_MERGED_CODES = {"nob": "nor", "cmn": "zho", "arb": "ara", "arz": "ara", "pes": "fas", "swh": "swa", "fil": "tgl"}

# Languages so close that neither text language ID (fastText) nor audio language ID (Whisper) separates them reliably.
_CONFUSABLE_GROUPS = (
    {"bos", "hrv", "srp", "hbs", "cnr"},
    {"ind", "msa"},
    {"nor", "nno"},
    {"hin", "urd"},
    {"asm", "ben"},
    {"zho", "yue", "wuu"},
)


@lru_cache(maxsize=4096)
def to_iso639_3(tag: str | None) -> str:
    """Convert a tag such as `en-US`, `pt_BR`, `iw`, `ger` or `en-orig` to ISO 639-3, or `und` if it is invalid."""
    primary = (tag or "").replace("_", "-").partition("-")[0].lower()
    if not (2 <= len(primary) <= 3 and primary.isascii() and primary.isalpha() and langcodes.tag_is_valid(primary)):
        return UNDETERMINED
    code = langcodes.Language.get(primary).to_alpha3()
    return _MERGED_CODES.get(code, code)


def to_short_code(language: str) -> str:
    """Return the language's two-letter code, or its three-letter code if it has none."""
    return langcodes.standardize_tag(language)


def confusable_languages(language: str) -> set[str]:
    """Return the language together with those that language ID cannot reliably distinguish from it."""
    return next((group for group in _CONFUSABLE_GROUPS if language in group), {language})


def most_probable_language(probabilities: dict[str, float]) -> str:
    """Return the language with the highest value, or `und` if there is none."""
    return max(probabilities, key=probabilities.__getitem__, default=UNDETERMINED)


def language_probability(probabilities: dict[str, float], language: str) -> float:
    """Return the summed probability of a language and the languages that are confusable with it."""
    return sum(probabilities.get(code, 0.0) for code in sorted(confusable_languages(language)))
