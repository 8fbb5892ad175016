"""Judge the sound in a gap between two lines by its level, against the speaker's and against the noise floor."""

import math

import numpy as np

from owsmith.models.vad.speech_regions import SPEECH_THRESHOLD, VAD_FRAME_SECONDS, VadResult, true_runs
from owsmith.schemas.recording import Span
from owsmith.schemas.units import Seconds

# The levels are measured over this much on each side of a gap.
_SPEAKER_LEVEL_SECONDS = 2.0
_FLOOR_SECONDS = 3.0
_LETTER_MARGIN_SECONDS = 0.06

# A distant voice is brief, and much quieter than the speaker just before and after it.
_MAX_BACKGROUND_SECONDS = 0.6
_MIN_BACKGROUND_DROP_DB = 12
# Babble is somewhat quieter than the speaker, and never falls far below its own level, as one voice does.
_MIN_BABBLE_DROP_DB = 5
_MAX_BABBLE_RANGE_DB = 14

# A sound that may be part of a line.
_SOUND_REACH_SECONDS = 1.0
_MAX_SOUND_DROP_DB = 10  # below the speaker's level
_MIN_SOUND_RISE_DB = 20  # above the noise floor


def _speaker_level_db(gap: Span, vad: VadResult) -> float:
    """Return the level of the speech just before a gap or just after it, whichever is lower."""
    before = vad.speech_level_db(Span(gap.start - _SPEAKER_LEVEL_SECONDS, gap.start))
    after = vad.speech_level_db(Span(gap.end, gap.end + _SPEAKER_LEVEL_SECONDS))
    return min(filter(math.isfinite, (before, after)), default=-math.inf)


def _floor_db(gap: Span, vad: VadResult) -> float:
    return vad.floor_db(Span(gap.start - _FLOOR_SECONDS, gap.end + _FLOOR_SECONDS))


def is_background(speech: Span, gap: Span, vad: VadResult) -> bool:
    """Tell whether the speech in a gap is babble or a snatch of a distant voice, which show where the speaker pauses.

    Longer speech by one voice is someone's turn to talk, however quiet it is.
    """
    level = vad.speech_level_db(Span(speech.start - _LETTER_MARGIN_SECONDS, speech.end + _LETTER_MARGIN_SECONDS))
    drop = _speaker_level_db(gap, vad) - level
    if drop > _MIN_BABBLE_DROP_DB and level - _floor_db(gap, vad) < _MAX_BABBLE_RANGE_DB:
        return True
    return speech.end - speech.start < _MAX_BACKGROUND_SECONDS and drop > _MIN_BACKGROUND_DROP_DB


def between_adjoining_sounds(gap: Span, vad: VadResult, min_pause: Seconds) -> Span:
    """Return what is left of a gap without the speech and loud sounds near its two ends, up to its longest pause.

    Both the aligner and the VAD miss some syllables. To take in a click costs nothing, and to cut speech does.
    """
    frames = vad.frames(gap)
    loud_db = max(_speaker_level_db(gap, vad) - _MAX_SOUND_DROP_DB, _floor_db(gap, vad) + _MIN_SOUND_RISE_DB)
    is_sound = (vad.level_db[frames] > loud_db) | (vad.probabilities[frames] >= SPEECH_THRESHOLD)
    pauses = ((true_runs(~is_sound) + frames.start) * VAD_FRAME_SECONDS).clip(*gap)
    pauses = pauses[pauses[:, 1] - pauses[:, 0] >= min_pause]
    if not len(pauses):
        return gap
    longest = int(np.diff(pauses).argmax())
    ends = [start for start in pauses[: longest + 1, 0].tolist() if start - gap.start <= _SOUND_REACH_SECONDS]
    starts = [end for end in pauses[longest:, 1].tolist() if gap.end - end <= _SOUND_REACH_SECONDS]
    return Span(max(ends, default=gap.start), min(starts, default=gap.end))
