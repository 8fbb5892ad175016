"""Identify the language of a recording, of a caption track and of a single line.

There are three sources: the track's language tag, text language ID (fastText) and audio language ID (Whisper). Here
`text_lid` and `audio_lid` are the two models' probabilities by ISO 639-3 code.
"""

from collections import Counter

import numpy as np

from owsmith.language.codes import UNDETERMINED, confusable_languages, language_probability, most_probable_language
from owsmith.models.scoring.text_lid import is_long_enough_for_lid, text_lid_languages
from owsmith.models.scoring.whisper_scorer import WhisperScorer
from owsmith.models.vad.speech_regions import SPEECH_THRESHOLD, VAD_FRAME_SECONDS
from owsmith.pipeline.align.encoder_pass import EncoderPass
from owsmith.schemas.evidence import LanguagePosterior, Line
from owsmith.schemas.recording import Span
from owsmith.schemas.units import Seconds

# Audio language ID of a recording.
_CLIP_SECONDS: Seconds = 10.0
_MIN_CLIPS = 2
_MAX_CLIPS = 8
_EARLY_STOP_PROBABILITY = 0.9  # the mean over the clips so far, of the most probable language
_GOLDEN_RATIO_STEP = 0.618  # steps of this fraction spread any number of clips evenly

# Overruling a track's tag by its text: the tag is below the first probability, and another language above the second.
_MAX_OVERRULED_TAG_PROBABILITY = 0.02
_MIN_OVERRULING_PROBABILITY = 0.5

# Whisper takes a language that it lacks for a neighbour, so both models must be this sure to overrule such a tag.
_MIN_PROBABILITY_AGAINST_UNKNOWN = 0.9

# A track without a tag.
_DECISIVE_TEXT_PROBABILITY = 0.8
_DECISIVE_UNHEARD_TEXT_PROBABILITY = 0.6  # for a language that Whisper lacks, and so cannot confirm
_MIN_AGREEMENT = 0.08  # the product of the two models' probabilities
_DECISIVE_ENGLISH_PROBABILITY = 0.9
_TRACK_SMOOTHING = 0.02

# The odds that a line is in another language than its track: from each model, and from the two together.
_MIN_SWITCH_ODDS_PER_MODEL = 3
_MIN_JOINT_SWITCH_ODDS = 200
_LINE_SMOOTHING = 0.01  # neither model's smaller probabilities mean much


def _languages_around(time: Seconds, encoder_pass: EncoderPass, whisper: WhisperScorer) -> dict[str, float]:
    if encoder_pass.encoder.serves(whisper.network) and (chunk := encoder_pass.chunk_around(time)):
        return whisper.clips([whisper.with_silent_tail(encoder_pass.output(chunk))])[0].languages
    return whisper.encode(encoder_pass.audio.clip(Span(time - _CLIP_SECONDS / 2, time + _CLIP_SECONDS / 2))).languages


def detect_audio_language(encoder_pass: EncoderPass, whisper: WhisperScorer) -> dict[str, float]:
    """Return the probability of each language being the one spoken in a recording, or nothing if it has no speech.

    Whisper's probabilities are averaged over clips spread through the speech: few if they agree, and more if not.
    """
    speech_times = np.flatnonzero(encoder_pass.vad.probabilities >= SPEECH_THRESHOLD) * VAD_FRAME_SECONDS
    frames = len(speech_times)
    if not frames:
        return {}
    totals: Counter[str] = Counter()
    max_clips = min(_MAX_CLIPS, 1 + int(frames * VAD_FRAME_SECONDS / _CLIP_SECONDS))
    for clips in range(1, max_clips + 1):
        middle = speech_times[int(frames * (0.5 + (clips - 1) * _GOLDEN_RATIO_STEP) % frames)]
        totals.update(_languages_around(middle, encoder_pass, whisper))
        if clips >= _MIN_CLIPS and max(totals.values()) >= _EARLY_STOP_PROBABILITY * clips:
            break
    return {language: probability / totals.total() for language, probability in totals.items()}


def language_posterior(probabilities: dict[str, float], language: str) -> LanguagePosterior:
    """Reduce a model's probabilities to what is stored: the best language, its probability, and that of `language`."""
    best = most_probable_language(probabilities)
    return LanguagePosterior(
        best, round(probabilities.get(best, 0.0), 4), round(language_probability(probabilities, language), 4)
    )


def track_text_language(tag: str, text_lid: dict[str, float]) -> str:
    """Return the language that a track is written in: its tag, unless the text leaves no doubt of another."""
    is_tag_improbable = language_probability(text_lid, tag) < _MAX_OVERRULED_TAG_PROBABILITY
    if is_tag_improbable and max(text_lid.values(), default=0.0) > _MIN_OVERRULING_PROBABILITY:
        return most_probable_language(text_lid)
    return tag


def is_unknown_to_whisper(language: str, audio_lid: dict[str, float]) -> bool:
    """Return whether audio language ID lacks a language, and so hears it as a neighbour."""
    return confusable_languages(language).isdisjoint(audio_lid)


def _may_overrule(language: str, other: str, text_lid: dict[str, float], audio_lid: dict[str, float]) -> bool:
    """Return whether language ID can tell `other` from `language` here.

    If Whisper lacks `language`, it can only where neither model has any doubt: German that is tagged as Esperanto, say.
    If both lack it, any neighbour would leave them as sure. That leaves English, which uploaders tag at random.
    """
    if not is_unknown_to_whisper(language, audio_lid):
        return True
    if other != "eng" and language not in {*text_lid_languages(), UNDETERMINED}:
        return False
    probability = min(language_probability(text_lid, other), language_probability(audio_lid, other))
    return probability >= _MIN_PROBABILITY_AGAINST_UNKNOWN


def track_language(tag: str, text_lid: dict[str, float], audio_lid: dict[str, float]) -> str:
    """Return the language of a track that is taken for a transcript: its tag, unless both models agree on another."""
    if tag == UNDETERMINED:
        return _untagged_track_language(text_lid, audio_lid)
    text_language, audio_language = most_probable_language(text_lid), most_probable_language(audio_lid)
    if {text_language, audio_language} & confusable_languages(tag):
        return tag
    models_agree = audio_language in confusable_languages(text_language)
    return text_language if models_agree and _may_overrule(tag, text_language, text_lid, audio_lid) else tag


def _untagged_track_language(text_lid: dict[str, float], audio_lid: dict[str, float]) -> str:
    """Return the text's language if it is beyond doubt, or else one that both models support, or else `und`."""
    text_language = most_probable_language(text_lid)
    decisive = _DECISIVE_TEXT_PROBABILITY if text_language in audio_lid else _DECISIVE_UNHEARD_TEXT_PROBABILITY
    if text_lid.get(text_language, 0) > decisive:
        return text_language
    # The few words of a short clip mislead fastText more often than its sound misleads Whisper.
    joint = {
        language: (text_lid.get(language, 0) + _TRACK_SMOOTHING) * (probability + _TRACK_SMOOTHING)
        for language, probability in audio_lid.items()
    }
    language = most_probable_language(joint)
    agreement = language_probability(text_lid, language) * language_probability(audio_lid, language)
    # Whisper seldom takes another language for English, whatever a word or two may read as.
    is_english = language == "eng" and audio_lid[language] >= _DECISIVE_ENGLISH_PROBABILITY
    return language if agreement >= _MIN_AGREEMENT or is_english else UNDETERMINED


def stated_or_heard_language(stated: str, audio_lid: dict[str, float]) -> str:
    """Return the language of speech that has no transcript: the one heard, unless Whisper lacks the stated one."""
    is_unheard = stated != UNDETERMINED and is_unknown_to_whisper(stated, audio_lid)
    return stated if is_unheard else most_probable_language(audio_lid)


def line_language(line: Line, text_lid: dict[str, float], audio_lid: dict[str, float]) -> str:
    """Return the language of one line: its track's, unless its own text and audio agree on another."""
    other_language = most_probable_language(text_lid)
    if other_language in confusable_languages(line.language) or not is_long_enough_for_lid(line.text):
        return line.language
    if not _may_overrule(line.language, other_language, text_lid, audio_lid):
        return line.language
    text_odds = _odds(text_lid, other_language, against=line.language)
    audio_odds = _odds(audio_lid, other_language, against=line.language)
    if min(text_odds, audio_odds) > _MIN_SWITCH_ODDS_PER_MODEL and text_odds * audio_odds > _MIN_JOINT_SWITCH_ODDS:
        return other_language
    return line.language


def _odds(probabilities: dict[str, float], language: str, against: str) -> float:
    return (language_probability(probabilities, language) + _LINE_SMOOTHING) / (
        language_probability(probabilities, against) + _LINE_SMOOTHING
    )
