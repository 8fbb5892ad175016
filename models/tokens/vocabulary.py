"""Define the tokenizer interface that Whisper's and OWSM's vocabularies share."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from owsmith.language.codes import UNDETERMINED, most_probable_language, to_iso639_3
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import TIMESTAMP_RESOLUTION, WINDOW_SECONDS, Seconds

TIMESTAMP_COUNT = round(WINDOW_SECONDS / TIMESTAMP_RESOLUTION) + 1


class Vocabulary(ABC):
    """A tokenizer, with the ids of the special tokens of the multitask format."""

    size: int
    start: int  # <sos>, or Whisper's <|startoftranscript|>
    end: int  # <eos>, or <|endoftext|>
    start_of_prompt: int  # <sop>, or <|startofprev|>, which opens the prompt
    no_speech: int | None
    has_timestamps = True  # if not, the next two are not set
    no_timestamps: int  # <notimestamps>
    first_timestamp: int  # <0.00>, which the other timestamps follow in order
    languages: dict[str, int]  # by ISO 639-3 code
    transcribe: int  # the task token for ASR
    translations: dict[str, int]  # the task tokens for translation, by target language
    suppressed: Sequence[int] = ()  # the tokens that the decoder never writes

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Tokenize `text` as if a space came before it. Text that looks like a special token stays text."""

    @abstractmethod
    def decode(self, tokens: Iterable[int]) -> str:
        """Return the text of `tokens`, with its leading space and without special tokens."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the tokenizer's files into `folder`."""

    @property
    def times(self) -> slice:
        """The ids of the timestamp tokens."""
        return slice(self.first_timestamp, self.first_timestamp + TIMESTAMP_COUNT)

    @cached_property
    def digit_tokens(self) -> list[int]:
        """The ids of the text tokens that have a digit."""
        return [token for token in range(self.size) if any(map(str.isdecimal, self.decode([token])))]

    def time_token(self, time: Seconds) -> int:
        """Return the timestamp token nearest to `time`, which is clamped to the window."""
        return self.first_timestamp + min(max(round(time / TIMESTAMP_RESOLUTION), 0), TIMESTAMP_COUNT - 1)

    def time_of(self, token: int) -> Seconds | None:
        """Return the time of a timestamp token, or None for any other token."""
        return (
            (token - self.first_timestamp) * TIMESTAMP_RESOLUTION
            if 0 <= token - self.first_timestamp < TIMESTAMP_COUNT
            else None
        )

    def language(self, name: str) -> str:
        """Resolve a tag such as `de`, `deu` or `de-AT` to a key of `languages`, or raise a UserError."""
        return _resolve_code(self.languages, name, "The model knows no language")

    def target(self, name: str) -> str:
        """Resolve a language tag to a key of `translations`, or raise a UserError."""
        return _resolve_code(self.translations, name, "The model cannot translate into")

    def language_and_task(self, language: str, target: str | None = None) -> list[int]:
        """Return the language token and the task token. The task is ASR if `target` is None or the spoken language."""
        language = self.language(language)
        if target is None or language in (target, to_iso639_3(target)):
            return [self.languages[language], self.transcribe]
        return [self.languages[language], self.translations[self.target(target)]]


def corpus_language(code: str) -> str:
    """Return the code that a corpus uses for a model's language token. OWSM's `<cmn>` and `<zho>` get the same one."""
    merged = to_iso639_3(code)
    return code if merged == UNDETERMINED else merged


def likeliest_language(probabilities: dict[str, float]) -> str:
    """Return the likeliest language by its corpus code, with the probabilities of its tokens added up."""
    totals: dict[str, float] = defaultdict(float)
    for code, probability in probabilities.items():
        totals[corpus_language(code)] += probability
    return most_probable_language(totals)


def _resolve_code(known: dict[str, int], name: str, error_prefix: str) -> str:
    code = name if name in known else to_iso639_3(name)
    if code not in known:
        advice = f"give one of the codes {', '.join(sorted(known))}" if known else "choose another model"
        raise UserError(f"{error_prefix} {name!r}: {advice}.")
    return code
