"""Turn a corpus row into a model's input and target tokens, in the multitask format.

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


class SpeechLabel(NamedTuple):
    """Whether a clip holds speech, which a decoder tells by the probability of its no-speech token."""

    no_speech_token: int
    is_speech: bool


class DecoderExample(NamedTuple):
    """The tokens of one training clip for Whisper or OWSM."""

    context: list[int]  # the prompt and <sos>, which the loss does not score
    target: list[int] | None  # the decoder's target, ending in <eos>; None to give the clip no attention loss
    transcript: list[int] | None  # the CTC target; None if the spoken words are unknown
    # If set, the target's first token is only an input, and its place scores whether the clip holds speech.
    speech_label: SpeechLabel | None = None


class CtcExample(NamedTuple):
    """The tokens of one training clip for OWSM-CTC. A target of None adds nothing to the loss."""

    prefix: list[int]  # the language and task tokens that the encoder is given
    prompt: list[int]  # the previous text, or <na>
    target: list[int] | None  # the target of the last layer and the task layers
    transcript: list[int] | None  # the target of the transcript layers


def prompt_tokens(vocabulary: Vocabulary, text: str | None) -> list[int]:
    """Tokenize a prompt, and keep its last `MAX_PROMPT_TOKENS` tokens."""
    return vocabulary.encode(text or "")[-MAX_PROMPT_TOKENS:]


def context_tokens(vocabulary: Vocabulary, prompt: list[int]) -> list[int]:
    """Return the start of a decoder's input: `<sop>` and the prompt if there is one, then `<sos>`."""
    return [vocabulary.start_of_prompt, *prompt, vocabulary.start] if prompt else [vocabulary.start]


def timestamped_tokens(vocabulary: Vocabulary, segments: Iterable[Segment], shift: Seconds = 0.0) -> list[int]:
    """Tokenize segments, each between its start and end timestamps, with `shift` added to the times."""
    tokens = []
    for segment in segments:
        start, end = (vocabulary.time_token(time + shift) for time in segment[:2])
        tokens += [start, *vocabulary.encode(segment.text), end]
    return tokens


def _target_language(row: Row) -> str | None:
    return row["target_language"] if row["task"] == "st" else None


def _transcript_tokens(vocabulary: Vocabulary, row: Row) -> list[int] | None:
    """Tokenize the spoken words. Return None for a translation row that has no transcript."""
    text = row["transcript"] if row["task"] == "st" else row["text"] or ""
    return None if text is None else vocabulary.encode(text)


def decoder_example(
    vocabulary: Vocabulary, row: Row, timestamps: bool = True, previous: bool = True, shift: Seconds = 0.0
) -> DecoderExample:
    """Tokenize a row for Whisper or OWSM.

    `timestamps` and `previous` say whether to use the row's segment times and its previous text. `shift` is the length
    of the silence that was put before the audio.
    """
    if row["task"] == "nospeech":
        if vocabulary.no_speech is None:
            raise UserError("The model has no token for silence: leave the nospeech rows out.")
        target = [vocabulary.no_speech]
    else:
        target = vocabulary.language_and_task(row["language"], _target_language(row))
        if timestamps and row["segments"]:
            target += timestamped_tokens(vocabulary, map(Segment.from_row, row["segments"]), shift)
        else:
            target += [vocabulary.no_timestamps, *vocabulary.encode(row["text"])]
    prompt = prompt_tokens(vocabulary, row["prev_text"] if previous else None)
    return DecoderExample(
        context_tokens(vocabulary, prompt), [*target, vocabulary.end], _transcript_tokens(vocabulary, row)
    )


def without_language_id(
    vocabulary: Vocabulary, example: DecoderExample, row: Row, timestamps: bool, language_of_silence: str
) -> DecoderExample:
    """Return an example that teaches whether there is speech, but not which language it is in.

    Silence then also teaches the decoder to write nothing when it is given a language, as it is in decoding.
    """
    assert vocabulary.no_speech is not None
    is_speech, target = row["task"] != "nospeech", example.target
    if not is_speech:
        opening = vocabulary.time_token(0.0) if timestamps else vocabulary.no_timestamps
        target = [*vocabulary.language_and_task(language_of_silence), opening, vocabulary.end]
    return example._replace(target=target, speech_label=SpeechLabel(vocabulary.no_speech, is_speech))


def ctc_example(vocabulary: OwsmVocabulary, row: Row, language: bool = True, previous: bool = True) -> CtcExample:
    """Tokenize a row for OWSM-CTC.

    If `language` is false the prefix has `<nolang>`, but the targets still start with the true language. `previous`
    says whether to use the row's previous text as the prompt.
    """
    prompt = prompt_tokens(vocabulary, row["prev_text"] if previous else None) or [vocabulary.not_available]
    if row["task"] == "nospeech":
        return CtcExample(vocabulary.prefix(None), prompt, [], [])
    opening, transcript = (
        vocabulary.language_and_task(row["language"], _target_language(row)),
        _transcript_tokens(vocabulary, row),
    )
    return CtcExample(
        opening if language else [vocabulary.prefix(None)[0], opening[1]],
        prompt,
        opening + vocabulary.encode(row["text"]),
        None if transcript is None else opening + transcript,
    )
