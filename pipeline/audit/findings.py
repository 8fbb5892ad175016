"""Define the kinds of finding that an audit reports, and detect those that concern recordings.

Findings on channels are detected in `channels.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from owsmith.pipeline.audit.ledger import to_mask
from owsmith.pipeline.audit.stats import RecordingStats
from owsmith.schemas.reasons import KEPT, UNUSABLE_CAPTIONS, Reason
from owsmith.schemas.recipe import RECOMMENDED_TEACHER
from owsmith.schemas.units import Seconds

# Findings are ranked by hours times weight. An hour of wrong labels matters more than an hour that is merely lost,
# and one that a build fixes by itself hardly matters.
_HARMFUL = 4.0
_LOST = 1.0
_MINOR = 0.25
_AUTO_FIXED = 0.02

_UNRELATED_MIN_LINES = 3
_UNRELATED_MIN_BAD_FRACTION = 0.75  # of a recording's judged lines
_DUPLICATE_MIN_FRACTION = 0.8  # of its usable lines; with fewer duplicate lines, it only shares a passage
_MAX_TIMING_ERROR_SECONDS: Seconds = 1.5
_MIN_UNCAPTIONED_SECONDS: Seconds = 1.5
_MARKUP_MIN_LINES = 3
_MARKUP_MIN_FRACTION = 0.2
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


class FindingKind(NamedTuple):
    """What the report says about one kind of finding, and the recipe setting that bears on it."""

    title: str
    meaning: str
    fix: str
    weight: float
    setting: str | None = None
    value: Any = None  # the value to suggest; `sources.drop` gets the ids of the affected channels instead


_RELABEL_SETTING = ("relabel.model", RECOMMENDED_TEACHER)
_RESTORE_SETTING = ("restore.model", "google/flan-t5-base")
_RELABEL_FIX = "A build drops them. A model can transcribe that speech instead."
_RETIME_FIX = "A build times them by the speech, and nothing is lost."
_RESTORE_FIX = "A build keeps them as they are. A language model can restore case and punctuation."
_DEDUP_FIX = "A build keeps only the best copy."

FINDING_KINDS = {
    "unrelated_captions": FindingKind(
        "Captions that belong to other audio",
        "Hardly a line of these tracks is spoken in their recording. A model trained on them learns to make text up.",
        _RELABEL_FIX,
        _HARMFUL,
        *_RELABEL_SETTING,
    ),
    "wrong_lines": FindingKind(
        "Wrong lines", "Other words are spoken where these lines stand.", _RELABEL_FIX, _HARMFUL, *_RELABEL_SETTING
    ),
    "reworded_lines": FindingKind(
        "Condensed or reworded lines",
        "These lines are only partly what was said: words are left out or changed, as subtitlers do to save room.",
        _RELABEL_FIX,
        _HARMFUL,
        *_RELABEL_SETTING,
    ),
    "doubtful_lines": FindingKind(
        "Lines dropped in doubt",
        "These failed only narrowly. Many are right, and they are not counted as bad.",
        "Listen to a few. A looser target for label error keeps them, and some wrong lines too.",
        _LOST,
        "filter.max_label_error",
        0.01,
    ),
    "unspoken_lines": FindingKind(
        "Extra lines that nobody speaks",
        "There is no speech for these lines, which teaches a model to insert words.",
        "A build drops them, and keeps the speech round them.",
        _HARMFUL,
        "measure.method",
        "lattice",
    ),
    "missing_lines": FindingKind(
        "Speech with its captions missing",
        "No line covers this speech. Inside a window it teaches a model to delete words.",
        "A build cuts it out. A model can transcribe it instead.",
        _HARMFUL,
        *_RELABEL_SETTING,
    ),
    "translated_captions": FindingKind(
        "Captions in another language than the speech",
        "These lines are translations, or belong to another language's audio. They are no transcripts.",
        "A build makes translation rows of those that keep time with the voice, and drops the rest.",
        _HARMFUL,
        "translations.caption_times",
        True,
    ),
    "wrong_language_tag": FindingKind(
        "Wrong language tags",
        "The text and the speech agree on another language than these files claim.",
        "A build corrects the tag.",
        _LOST,
        "measure.method",
        "lattice",
    ),
    "unlicensed": FindingKind(
        "Unlicensed recordings",
        "Their metadata shows no licence that the recipe permits.",
        "A build drops them unheard. Permit another licence only if you hold the rights.",
        _LOST,
        "input.licenses",
        ["CC-BY", "CC0", "public-domain"],
    ),
    "duplicates": FindingKind(
        "Duplicate recordings",
        "These are re-uploads or excerpts of audio that another recording has.",
        _DEDUP_FIX,
        _LOST,
        "dedup.enabled",
        True,
    ),
    "shared_passages": FindingKind(
        "Passages that stand twice",
        "Part of each is audio that stands elsewhere too, such as a channel's repeated intro.",
        _DEDUP_FIX,
        _LOST,
        "dedup.enabled",
        True,
    ),
    "repeated_text": FindingKind(
        "Text that is read many times",
        "More voices read these words than the recipe keeps.",
        "Keep more readings, if that is what the corpus is for.",
        _LOST,
        "dedup.max_readings",
        100,
    ),
    "split_leaks": FindingKind(
        "Leaks between splits",
        "This text or audio stands in dev or test as well, so scores there would flatter a model.",
        "A build keeps it in the held-out split alone.",
        _HARMFUL,
        "dedup.overlap_words",
        8,
    ),
    "test_overlap": FindingKind(
        "Overlap with a test set",
        "These lines stand in a test set that was named with --exclude.",
        "Give the build the same --exclude.",
        _HARMFUL,
        "dedup.overlap_words",
        8,
    ),
    "unverifiable": FindingKind(
        "Speech that no model could check",
        "The captions may be right, but neither the aligner nor the witness knows the language well enough.",
        "A build drops them. Name an aligner for the language.",
        _LOST,
        "measure.aligners",
    ),
    "no_captions": FindingKind(
        "Recordings without usable captions",
        "They have no track, or one that is empty, unreadable or far too long.",
        "A model can transcribe them.",
        _LOST,
        *_RELABEL_SETTING,
    ),
    "broken_files": FindingKind(
        "Broken files",
        "The audio or its metadata is missing, cut short or unreadable.",
        "No setting mends that. The ledger's detail says what is wrong with each: fetch it again.",
        _LOST,
    ),
    "unpackable": FindingKind(
        "Right lines that fit no window",
        "They are over 30 s, too short, or have no pause to cut in.",
        "Shorter windows win some of them back.",
        _MINOR,
        "pack.min_seconds",
        0.5,
    ),
    "machine_captions": FindingKind(
        "Captions that a machine made, by their look",
        "They are marked automatic, roll up the screen, or have one case or no punctuation. "
        "Whisper's authors found that such text holds a model back.",
        "A build keeps their right lines. The whisper recipe drops them all.",
        _MINOR,
        "base",
        "whisper",
    ),
    "shifted_captions": FindingKind(
        "Captions with a time offset",
        "They are shown seconds before or after they are spoken.",
        _RETIME_FIX,
        _AUTO_FIXED,
        "measure.method",
        "lattice",
    ),
    "drifting_captions": FindingKind(
        "Captions that drift",
        "Their clock runs at another speed than the audio's.",
        _RETIME_FIX,
        _AUTO_FIXED,
        "measure.method",
        "lattice",
    ),
    "untimed_captions": FindingKind(
        "Untimed captions", "They are plain text.", _RETIME_FIX, _AUTO_FIXED, "measure.method", "lattice"
    ),
    "markup": FindingKind(
        "Captions decorated with markup",
        "They hold tags, sound cues or speakers' names.",
        "A build removes those, under any recipe.",
        _AUTO_FIXED,
    ),
    "bad_sources": FindingKind(
        "Sources that are often wrong",
        "So many of their lines are wrong that those which pass may be too.",
        "Listen to a few, and drop the sources whole if you agree.",
        _MINOR,
        "sources.drop",
    ),
    "spoken_punctuation": FindingKind(
        "Sources with spoken punctuation",
        "They write marks as words, such as COMMA and PERIOD. WSJ's taught OWSM to do so, and tripled its error there.",
        "A build keeps the lines in which those words are spoken. Drop the sources.",
        _HARMFUL,
        "sources.drop",
    ),
    "stray_characters": FindingKind(
        "Sources with stray characters",
        "Their text has signs that nobody says, often from a wrong encoding.",
        "A build keeps those signs. Mend the files, or drop the sources.",
        _LOST,
        "sources.drop",
    ),
    "all_capitals": FindingKind(
        "Sources in all capitals",
        "A model that sees mixed styles writes in one at random.",
        _RESTORE_FIX,
        _MINOR,
        *_RESTORE_SETTING,
    ),
    "no_capitals": FindingKind(
        "Sources without capitals",
        "A model that sees mixed styles writes in one at random.",
        _RESTORE_FIX,
        _MINOR,
        *_RESTORE_SETTING,
    ),
    "no_punctuation": FindingKind(
        "Sources without punctuation",
        "A model learns from them to leave it out.",
        _RESTORE_FIX,
        _MINOR,
        *_RESTORE_SETTING,
    ),
}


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
    uncaptioned_seconds = stats.seconds(Reason.UNCAPTIONED_SPEECH)
    uncaptioned_seconds += np.where((mismatched_lines == 0) & (stats["judged"] > 0), relabelled_seconds, 0)
    seconds_per_line = np.maximum(mismatched_seconds - stats["doubtful_seconds"], 0) / np.maximum(mismatched_lines, 1)
    unspoken_seconds = np.minimum(stats["unspoken_seconds"], stats.duration)
    other_language_seconds = np.where(stats["translated"] > 0, stats.duration, stats.seconds(Reason.WRONG_LANGUAGE))
    return {
        "unrelated_captions": Affected(unrelated, stats.duration),
        "wrong_lines": Affected((stats["wrong"] > 0) & ~unrelated, seconds_per_line * stats["wrong"]),
        "reworded_lines": Affected((stats["reworded"] > 0) & ~unrelated, seconds_per_line * stats["reworded"]),
        "doubtful_lines": Affected(stats["doubtful"] > 0, stats["doubtful_seconds"]),
        "unspoken_lines": Affected((stats["unspoken"] > 0) & ~unrelated, unspoken_seconds),
        "missing_lines": Affected((uncaptioned_seconds >= _MIN_UNCAPTIONED_SECONDS) & ~unrelated, uncaptioned_seconds),
        "translated_captions": Affected(other_language_lines > 0, other_language_seconds),
    }


def _drop_findings(stats: RecordingStats) -> dict[str, Affected]:
    """Detect audio that was dropped, or should be, for a reason other than a wrong label."""

    def dropped(*reasons: str, extra_seconds: np.ndarray | float = 0.0) -> Affected:
        seconds = stats.seconds(*reasons) + extra_seconds
        return Affected((seconds > 0) | stats.reason.is_in(*reasons), seconds)

    has_duplicates, duplicate_seconds = dropped(Reason.DUPLICATE)
    usable_lines = stats["judged"] - stats["bad"] + stats["translated"]
    is_whole_copy = stats["duplicate"] >= _DUPLICATE_MIN_FRACTION * usable_lines
    return {
        "unlicensed": dropped(Reason.UNLICENSED),
        "duplicates": Affected(has_duplicates & is_whole_copy, duplicate_seconds),
        "shared_passages": Affected(has_duplicates & ~is_whole_copy, duplicate_seconds),
        "repeated_text": dropped(Reason.REPEATED_TEXT),
        "split_leaks": dropped(Reason.HELD_OUT_TEXT, extra_seconds=stats["leaked_seconds"]),
        "test_overlap": dropped(Reason.EXCLUDED, extra_seconds=stats["overlap_seconds"]),
        "unverifiable": dropped(Reason.UNVERIFIABLE),
        "no_captions": dropped(*UNUSABLE_CAPTIONS),
        "broken_files": dropped(*_BROKEN_FILE_REASONS),
        "unpackable": dropped(Reason.NO_CLEAN_CUT, Reason.TOO_LONG, Reason.TOO_SHORT),
    }


def _track_findings(stats: RecordingStats) -> dict[str, Affected]:
    """Detect properties of whole caption tracks: their language tag, origin, timing and markup."""
    offset, drift = stats.offset_and_drift
    is_drifting = np.abs(drift) > _MAX_TIMING_ERROR_SECONDS
    is_shifted = (np.abs(offset) > _MAX_TIMING_ERROR_SECONDS) & ~is_drifting
    has_markup = (stats["markup"] > _MARKUP_MIN_FRACTION * stats["lines"]) & (stats["markup"] >= _MARKUP_MIN_LINES)
    machine_made_seconds = stats.seconds(KEPT, Reason.AUTOMATIC_CAPTIONS, Reason.MACHINE_CAPTIONS)
    return {
        "wrong_language_tag": Affected(stats.mistagged, stats.duration),
        "machine_captions": Affected(to_mask(stats.table["machine_made"]), machine_made_seconds),
        "shifted_captions": Affected(is_shifted, stats.duration),
        "drifting_captions": Affected(is_drifting, stats.duration),
        "untimed_captions": Affected(stats["untimed"] > stats["timed"], stats.duration),
        "markup": Affected(has_markup, stats.duration),
    }


def detect_findings(stats: RecordingStats) -> dict[str, Affected]:
    """Return the affected recordings for every kind of finding that concerns recordings rather than channels."""
    return _label_findings(stats) | _drop_findings(stats) | _track_findings(stats)
