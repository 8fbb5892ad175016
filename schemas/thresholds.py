"""List every fixed threshold that decides whether a line or a translation is kept.

docs/filtering.md says how they are applied. The thresholds that a user may set are in the recipe.
"""

from typing import NamedTuple

# Text that is unrelated to its audio is dropped whatever the target for label error.
MAX_COST_PER_LETTER = 3.0  # in nats along the universal aligner's forced path
MAX_CHAR_ERROR = 0.7  # against the aligner's hypothesis
MAX_COST_PER_LETTER_IF_FAR_OFF = 2.5  # for a line that is over `MAX_CHAR_ERROR` too
MOSTLY_RIGHT_CHAR_ERROR = 0.45  # within this, a line counts as matching its audio under a named aligner
MIN_TELLING_LETTERS = 12  # a shorter line may be misheard whole, so its character error does not count
WEAK_BELOW_GAIN, WEAK_ABOVE_DISPUTE = 1.5, 1.7  # within these, Whisper vouches for a line that the aligner misheard
MIN_TRUSTED_FRACTION = 0.25  # if a smaller fraction of a track's lines match, those may have matched by chance


class AutoTarget(NamedTuple):
    """What `filter.max_label_error = "auto"` means for one kind of label."""

    min_score: float
    max_label_error: float
    spared_error: float  # a line whose own expected error is within this is not dropped to meet the target


_AUTO_IF_TYPED = AutoTarget(0.6, 0.005, 0.05)
AUTO_TARGETS = {  # by `LabelKind`
    "typed": _AUTO_IF_TYPED,
    "unmarked": _AUTO_IF_TYPED,
    "automatic": AutoTarget(0.25, 0.015, 0.2),
    "pseudo_label": AutoTarget(0.15, 0.015, 0.2),  # it may replace a dropped caption, but nothing replaces it
}
MISMATCH_BELOW_SCORE = 0.5  # a dropped line with a higher score is more likely right than wrong, and is a `low_score`
# Of a recogniser's wrong lines, the share that are taken to have a whole wrong word, as a typed line would.
WHOLE_WORD_ERROR_SHARE = 0.6
# Added to each line's expected error, for cuts through a word and for the errors that no model hears.
UNHEARD_ERROR = 0.0005

# A line is in the wrong language if language ID is surer of another than this, and gives its own less than that.
TEXT_LID_SURE, TEXT_LID_UNLIKELY = 0.7, 0.02
AUDIO_LID_SURE, AUDIO_LID_UNLIKELY = 0.8, 0.1
AUDIO_LID_AGREES = 0.5  # with this probability for its own language, a line is not in another
FOREIGN_LINE_FRACTION = 0.6  # of a track's lines must sound like another language for the recording to be in it
MAX_DISPUTE_IN_OTHER_LANGUAGE = 2.3  # for a line that language ID gave another language than its track's

# Whisper's scores are left out for a track whose median gain is this near zero, as in Georgian.
UNINFORMATIVE_GAIN = 0.15
MAX_USUAL_DISPUTE = 3.5  # and for one in which it disputes even the median line this much, as in Maltese

# A recogniser's loop or stock phrase is kept only if the aligner hears it clearly.
MAX_HALLUCINATION_COST_PER_LETTER = 0.8
LOOP_MIN_WORDS, LOOP_MAX_DISTINCT_FRACTION = 6, 0.4

# A subtitle in English with no transcript is checked by Whisper's gain in its translate task.
MIN_TRANSLATION_GAIN = 0.3
UNCHECKED_SCORE = 0.5  # of a translation that nothing could check, if the recipe asks for those

MIN_DISPUTED_NATS = 5.0  # the ledger names the words that cost this much, and at least half as much as the worst
BORDERLINE_SCORES = (0.1, 0.9)  # the ledger marks a line whose score lies between these
