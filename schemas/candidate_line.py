"""Define the record that a user's own filter is given."""

from collections.abc import Callable
from dataclasses import dataclass

from owsmith.schemas.units import Seconds


@dataclass(frozen=True, kw_only=True)
class CandidateLine:
    """A line that has passed the recipe's filters, with what is known of it and of its recording.

    A filter returns None to keep it, or a short reason to drop it:

        def no_adverts(line: CandidateLine) -> str | None:
            return "advert" if "promo code" in line.text.lower() else None

    Attributes:
        text: The label, after cleaning.
        language: The ISO 639-3 code of the speech.
        start: Where it starts in the recording, in seconds.
        end: Where it ends.
        score: The probability that the text is right.
        label_error: The expected share of the text that is wrong, or None if that cannot be estimated.
        hypothesis: What the CTC aligner heard.
        label_source: `uploaded`, `automatic` or `model`.
        speaker: The name that the captions or the manifest give, or an empty string.
        sung: Whether the captions mark it as lyrics.
        recording_id: The id of its recording.
        channel_id: The id of that recording's channel.
        file: The recording's path within the input.
        license: The recording's licence.
    """

    text: str
    language: str
    start: Seconds
    end: Seconds
    score: float
    label_error: float | None
    hypothesis: str
    label_source: str
    speaker: str
    sung: bool
    recording_id: str
    channel_id: str
    file: str
    license: str


LineFilter = Callable[[CandidateLine], str | None]
