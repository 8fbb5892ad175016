"""List every reason for dropping audio or text, and every repair of a label."""

from enum import StrEnum


class Reason(StrEnum):
    """Why audio or a caption line is not in the corpus.

    The values are the strings in the ledger's `reason` columns. docs/corpus.md explains each of them.
    """

    # Whole recordings
    UNLICENSED = "unlicensed"
    BAD_METADATA = "bad_metadata"
    PARTIAL_DOWNLOAD = "partial_download"
    NO_AUDIO = "no_audio"
    CORRUPT_AUDIO = "corrupt_audio"
    TRUNCATED_AUDIO = "truncated_audio"
    NO_CAPTIONS = "no_captions"
    EMPTY_CAPTIONS = "empty_captions"
    MALFORMED_CAPTIONS = "malformed_captions"
    TOO_MUCH_TEXT = "too_much_text"
    TOO_LARGE = "too_large"
    AUTOMATIC_CAPTIONS = "automatic_captions"
    MACHINE_CAPTIONS = "machine_captions"
    DROPPED_SOURCE = "dropped_source"
    PIPE_REFUSED = "pipe_refused"
    TAKEN_DOWN = "taken_down"
    FAILED = "failed"

    # Lines
    NO_WORDS = "no_words"
    MASKED_WORD = "masked_word"
    NOT_SPOKEN = "not_spoken"
    PAST_END = "past_end"
    MISMATCH = "mismatch"
    WRONG_LANGUAGE = "wrong_language"
    UNWANTED_LANGUAGE = "unwanted_language"
    UNVERIFIABLE = "unverifiable"
    NO_CLEAN_CUT = "no_clean_cut"
    LOW_SCORE = "low_score"
    PROXY_ERROR = "proxy_error"
    CUSTOM_FILTER = "custom_filter"
    OVER_HOURS = "over_hours"
    OVERRIDE = "override"
    TOO_LONG = "too_long"
    TOO_SHORT = "too_short"
    DUPLICATE = "duplicate"
    REPEATED_TEXT = "repeated_text"
    EXCLUDED = "excluded"
    HELD_OUT_TEXT = "held_out_text"

    # Audio that no line covers
    UNCAPTIONED_SPEECH = "uncaptioned_speech"
    NO_SPEECH = "no_speech"


KEPT = "kept"  # the one outcome that is not a `Reason`

# A line with one of these reasons does not match the speech.
MISLABELLED = (Reason.MISMATCH, Reason.NOT_SPOKEN, Reason.WRONG_LANGUAGE, Reason.PAST_END)
# These leave it unknown whether a line matches the speech. A reason in neither list means that the line matched.
UNJUDGED = (
    Reason.NO_WORDS,
    Reason.MASKED_WORD,
    Reason.UNVERIFIABLE,
    Reason.TOO_LONG,
    Reason.CORRUPT_AUDIO,
    Reason.UNWANTED_LANGUAGE,
    Reason.AUTOMATIC_CAPTIONS,
    Reason.MACHINE_CAPTIONS,
    Reason.TAKEN_DOWN,
    Reason.OVERRIDE,
)
# These are a model's verdicts on a line, which a person may overrule.
OVERRULABLE = (*MISLABELLED, Reason.MASKED_WORD, Reason.UNVERIFIABLE, Reason.LOW_SCORE, Reason.PROXY_ERROR)
# A line with one of these reasons may well be right, but fits in no window.
UNPACKABLE = (Reason.NO_CLEAN_CUT, Reason.TOO_LONG, Reason.TOO_SHORT)
# A recording with one of these reasons has usable audio but no usable captions.
UNUSABLE_CAPTIONS = (Reason.NO_CAPTIONS, Reason.EMPTY_CAPTIONS, Reason.MALFORMED_CAPTIONS, Reason.TOO_MUCH_TEXT)
# The audio of a recording with one of these reasons may not be passed on, or is not there.
UNPLAYABLE = (Reason.UNLICENSED, Reason.BAD_METADATA, Reason.TAKEN_DOWN)
# A recording with one of these reasons could not be read. Its windows from a previous build are still valid.
UNREADABLE = (
    Reason.BAD_METADATA,
    Reason.PARTIAL_DOWNLOAD,
    Reason.NO_AUDIO,
    Reason.CORRUPT_AUDIO,
    Reason.TOO_LARGE,
    Reason.PIPE_REFUSED,
    Reason.FAILED,
)


class Rule(StrEnum):
    """The test that dropped a line, as in the ledger's `rule` column. docs/filtering.md explains each."""

    NOT_ALIGNED = "not_aligned"
    UNRELATED_TEXT = "unrelated_text"
    LANGUAGE_ID = "language_id"
    LOOP = "loop"
    STOCK_PHRASE = "stock_phrase"
    TRANSLATION_GAIN = "translation_gain"
    UNCHECKED = "unchecked"
    LIKELY_WRONG = "likely_wrong"
    MIN_SCORE = "min_score"
    MAX_LABEL_ERROR = "max_label_error"
    QUANTILE = "quantile"


class Repair(StrEnum):
    """A change to a window's label beyond cleaning and alignment, as listed in the `repairs` column."""

    LANGUAGE_CORRECTED = "language_corrected"
    WORDS_CORRECTED = "words_corrected"
    CORRECTED_IN_REVIEW = "corrected_in_review"
    MATCHED_TRACK = "matched_track"
    CAPTION_TIMED = "caption_timed"
    RELABELLED = "relabelled"
    RESTORED = "restored"
    SAMPLED_SILENCE = "sampled_silence"
