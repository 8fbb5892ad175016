"""Tell speech from music among the regions that a ledger lists as uncaptioned."""

from owsmith.language.words import is_letter
from owsmith.schemas.corpus import Row
from owsmith.schemas.evidence import MAX_HYPOTHESIS_SECONDS

_MIN_LETTERS_PER_SECOND = 2.5  # the VAD takes some music for speech, but the aligner writes next to nothing for it


def is_speech(region: Row) -> bool:
    """Return whether the aligner heard speech in an entry of a recording's `uncaptioned` column."""
    seconds = min(region["end"] - region["start"], MAX_HYPOTHESIS_SECONDS)
    return sum(map(is_letter, region["text"] or "")) >= _MIN_LETTERS_PER_SECOND * seconds
