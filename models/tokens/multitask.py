"""The multitask format: a corpus's row as the tokens that a model is shown and those that it must write.

<sop> previous text <sos> <language> <task> <0.00> words <3.42> <3.80> words <7.00> <eos>
                    <sos> <language> <task> <notimestamps> words words <eos>
                    <sos> <nospeech> <eos>
"""

from collections.abc import Iterable
from typing import NamedTuple

from owsmith.models.tokens.owsm import OwsmVocabulary
from owsmith.models.tokens.vocabulary import Vocabulary
from owsmith.schemas.corpus import Row
from owsmith.schemas.errors import UserError
from owsmith.schemas.transcript import Segment
from owsmith.schemas.units import Seconds

MAX_PROMPT_TOKENS = 223  # half of Whisper's positions, less one; the end of a longer prompt is kept


class DecoderExample(NamedTuple):
    context: list[int]  # up to and with the start; no loss falls on it
    answer: list[int] | None  # up to and with the end; None for a clip that is to teach nothing
    transcript: list[int] | None  # for a CTC head; None where the words spoken are not known


class CtcExample(NamedTuple):
    prefix: list[int]
    prompt: list[int]
    answer: list[int] | None
    transcript: list[int] | None


def prompt_tokens(vocabulary: Vocabulary, text: str | None) -> list[int]:
    return vocabulary.encode(text or "")[-MAX_PROMPT_TOKENS:]


def context(vocabulary: Vocabulary, prompt: list[int]) -> list[int]:
    return [vocabulary.previous, *prompt, vocabulary.start] if prompt else [vocabulary.start]


def timed_tokens(vocabulary: Vocabulary, segments: Iterable[Segment], shift: Seconds = 0.0) -> list[int]:
    tokens = []
    for segment in segments:
        start, end = (vocabulary.time_token(time + shift) for time in segment[:2])
        tokens += [start, *vocabulary.encode(segment.text), end]
    return tokens


def _target(row: Row) -> str | None:
    return row["target_language"] if row["task"] == "st" else None


def _transcript(vocabulary: Vocabulary, row: Row) -> list[int] | None:
    spoken = row["transcript"] if row["task"] == "st" else row["text"] or ""
    return None if spoken is None else vocabulary.encode(spoken)


def decoder_example(
    vocabulary: Vocabulary, row: Row, timestamps: bool = True, previous: bool = True, shift: Seconds = 0.0
) -> DecoderExample:
    """For Whisper and OWSM. `shift` is the silence that was put before the audio."""
    if row["task"] == "nospeech":
        if vocabulary.no_speech is None:
            raise UserError("The model has no token for silence: leave the nospeech rows out.")
        answer = [vocabulary.no_speech]
    else:
        answer = vocabulary.opening(row["language"], _target(row))
        if timestamps and row["segments"]:
            answer += timed_tokens(vocabulary, (Segment(**segment) for segment in row["segments"]), shift)
        else:
            answer += [vocabulary.no_times, *vocabulary.encode(row["text"])]
    prompt = prompt_tokens(vocabulary, row["prev_text"] if previous else None)
    return DecoderExample(context(vocabulary, prompt), [*answer, vocabulary.end], _transcript(vocabulary, row))


def ctc_example(vocabulary: OwsmVocabulary, row: Row, language: bool = True, previous: bool = True) -> CtcExample:
    """For OWSM-CTC. It must write the true language, whether or not `language` lets it be told."""
    prompt = prompt_tokens(vocabulary, row["prev_text"] if previous else None) or [vocabulary.absent]
    if row["task"] == "nospeech":
        return CtcExample(vocabulary.prefix(None), prompt, [], [])
    opening, transcript = vocabulary.opening(row["language"], _target(row)), _transcript(vocabulary, row)
    return CtcExample(
        opening if language else [vocabulary.prefix(None)[0], opening[1]],
        prompt,
        opening + vocabulary.encode(row["text"]),
        None if transcript is None else opening + transcript,
    )
