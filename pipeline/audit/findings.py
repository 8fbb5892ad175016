"""Detect the findings that concern recordings. Those on channels are detected in `channels.py`."""

from typing import NamedTuple

import numpy as np

from owsmith.pipeline.audit.columns import to_mask
from owsmith.pipeline.audit.stats import RecordingStats
from owsmith.schemas.reasons import KEPT, UNPACKABLE, UNUSABLE_CAPTIONS, Reason
from owsmith.schemas.units import Seconds

# These findings share out the audio whose label is wrong: no second of it is in two of them.
WRONG_LABEL_FINDINGS = ("unrelated_captions", "wrong_lines", "reworded_lines", "translated_captions")

_UNRELATED_MIN_LINES = 3
_UNRELATED_MIN_BAD_FRACTION = 0.75  # of a recording's judged lines
_DUPLICATE_MIN_FRACTION = 0.8  # of its usable lines; with fewer duplicate lines, it only shares a passage
_MAX_TIMING_ERROR_SECONDS: Seconds = 1.5
_MIN_UNCAPTIONED_SECONDS: Seconds = 1.5
_MARKUP_MIN_LINES = 3
_MARKUP_MIN_FRACTION = 0.2
_UNWANTED_REASONS = (
    *(Reason.UNWANTED_LANGUAGE, Reason.AUTOMATIC_CAPTIONS, Reason.MACHINE_CAPTIONS),
    *(Reason.OVER_HOURS, Reason.CUSTOM_FILTER, Reason.OVERRIDE, Reason.TAKEN_DOWN),
)
_BROKEN_FILE_REASONS = (
    Reason.BAD_METADATA,
    Reason.PARTIAL_DOWNLOAD,
    Reason.NO_AUDIO,
    Reason.CORRUPT_AUDIO,
    Reason.TRUNCATED_AUDIO,
    Reason.TOO_LARGE,
    Reason.PIPE_REFUSED,
    Reason.FAILED,
)


class Affected(NamedTuple):
    """Which recordings have a finding, and how many seconds of each it affects. `seconds` is valid only in `mask`."""

    mask: np.ndarray
    seconds: np.ndarray


def _label_findings(stats: RecordingStats) -> dict[str, Affected]:
    """Detect captions that do not match the speech."""
    other_language_lines = stats["translated"] + stats["wrong_language"]
    mismatched_lines = stats["wrong"] + stats["reworded"]
    unrelated = (
        (stats["judged"] >= _UNRELATED_MIN_LINES)
        & (stats["bad"] >= _UNRELATED_MIN_BAD_FRACTION * stats["judged"])
        & (other_language_lines <= stats["wrong"])
        & (stats["wrong"] > 0)
    )
    # Relabelled speech is kept, but it still had a wrong caption, or none.
    relabelled_seconds = stats["relabelled_seconds"]
    mismatched_seconds = stats.seconds(Reason.MISMATCH) + np.where(mismatched_lines > 0, relabelled_seconds, 0)
    # Beside a translation the aligner writes nothing, so there music cannot be told from speech.
    uncaptioned_seconds = stats.seconds(Reason.UNCAPTIONED_SPEECH) - stats.music_seconds * (stats["translated"] == 0)
    uncaptioned_seconds += np.where((mismatched_lines == 0) & (stats["judged"] > 0), relabelled_seconds, 0)
    seconds_per_line = np.maximum(mismatched_seconds - stats["doubtful_seconds"], 0) / np.maximum(mismatched_lines, 1)
    speech_seconds = stats.duration - stats.seconds(Reason.NO_SPEECH)
    other_language_seconds = np.where(
        stats["translated"] > 0, speech_seconds - mismatched_seconds, stats.seconds(Reason.WRONG_LANGUAGE)
    )
    return {
        "unrelated_captions": Affected(unrelated, speech_seconds),
        "wrong_lines": Affected((stats["wrong"] > 0) & ~unrelated, seconds_per_line * stats["wrong"]),
        "reworded_lines": Affected((stats["reworded"] > 0) & ~unrelated, seconds_per_line * stats["reworded"]),
        "doubtful_lines": Affected(stats["doubtful"] > 0, stats["doubtful_seconds"]),
        "unspoken_lines": Affected((stats["unspoken"] > 0) & ~unrelated, np.zeros(stats.size)),
        "missing_lines": Affected((uncaptioned_seconds >= _MIN_UNCAPTIONED_SECONDS) & ~unrelated, uncaptioned_seconds),
        "translated_captions": Affected((other_language_lines > 0) & ~unrelated, other_language_seconds),
    }


def _drop_findings(stats: RecordingStats) -> dict[str, Affected]:
    """Detect audio that was dropped, or should be, for a reason other than a wrong label."""

    def dropped(*reasons: str, extra_seconds: np.ndarray | float = 0.0) -> Affected:
        seconds = stats.seconds(*reasons) + extra_seconds
        return Affected((seconds > 0) | stats.reason.is_in(*reasons), seconds)

    has_duplicates, duplicate_seconds = dropped(Reason.DUPLICATE)
    usable_lines = stats["judged"] - stats["bad"] + stats["translated"] - stats["dropped_by_setting"]
    is_whole_copy = stats["duplicate"] >= _DUPLICATE_MIN_FRACTION * usable_lines
    return {
        "unlicensed": dropped(Reason.UNLICENSED),
        "duplicates": Affected(has_duplicates & is_whole_copy, duplicate_seconds),
        "shared_passages": Affected(has_duplicates & ~is_whole_copy, duplicate_seconds),
        "repeated_text": dropped(Reason.REPEATED_TEXT),
        "split_leaks": dropped(Reason.HELD_OUT_TEXT, extra_seconds=stats["leaked_seconds"]),
        "test_overlap": dropped(Reason.EXCLUDED, extra_seconds=stats["overlap_seconds"]),
        "low_scores": dropped(Reason.LOW_SCORE, Reason.PROXY_ERROR),
        "dropped_sources": dropped(Reason.DROPPED_SOURCE),
        "unwanted": dropped(*_UNWANTED_REASONS),
        "masked_words": dropped(Reason.MASKED_WORD),
        "unverifiable": dropped(Reason.UNVERIFIABLE),
        "no_captions": dropped(*UNUSABLE_CAPTIONS),
        "broken_files": dropped(*_BROKEN_FILE_REASONS),
        "unpackable": dropped(*UNPACKABLE),
    }


def _track_findings(stats: RecordingStats) -> dict[str, Affected]:
    """Detect properties of whole caption tracks: their language tag, origin, timing and markup."""
    offset, drift = stats.offset_and_drift
    is_drifting = np.abs(drift) > _MAX_TIMING_ERROR_SECONDS
    is_shifted = (np.abs(offset) > _MAX_TIMING_ERROR_SECONDS) & ~is_drifting
    has_markup = (stats["markup"] > _MARKUP_MIN_FRACTION * stats["lines"]) & (stats["markup"] >= _MARKUP_MIN_LINES)
    machine_made_seconds = stats.seconds(KEPT)
    return {
        "wrong_language_tag": Affected(stats.mistagged, stats.duration),
        "machine_captions": Affected(
            to_mask(stats.table["machine_made"]) & (machine_made_seconds > 0), machine_made_seconds
        ),
        "shifted_captions": Affected(is_shifted, stats.duration),
        "drifting_captions": Affected(is_drifting, stats.duration),
        "untimed_captions": Affected(stats["untimed"] > stats["timed"], stats.duration),
        "markup": Affected(has_markup, stats.duration),
    }


def wrong_label_seconds(findings: dict[str, Affected]) -> np.ndarray:
    """Return each recording's seconds whose label is wrong, from what `detect_findings` returned."""
    return np.sum([findings[kind].seconds * findings[kind].mask for kind in WRONG_LABEL_FINDINGS], axis=0)


def detect_findings(stats: RecordingStats) -> dict[str, Affected]:
    """Return the affected recordings for every kind of finding that concerns recordings rather than channels."""
    return _label_findings(stats) | _drop_findings(stats) | _track_findings(stats)
