"""Test when language ID overrules a tag."""

import pytest

from owsmith.pipeline.measure.language_id import line_language, track_language
from owsmith.schemas.evidence import Line

pytestmark = pytest.mark.model_free


def whisper_hears(language, probability):
    """Return Whisper's probabilities. It knows French, but neither Sicilian nor Afar."""
    return dict.fromkeys(("eng", "ita", "fra"), (1 - probability) / 2) | {language: probability}


@pytest.mark.parametrize(
    ("tag", "other", "text_probability", "audio_probability", "expected"),
    [
        ("fra", "ita", 0.7, 0.99, "ita"),
        ("scn", "ita", 0.7, 0.99, "scn"),
        ("scn", "ita", 0.99, 0.7, "scn"),
        ("aar", "eng", 0.97, 0.98, "eng"),
    ],
)
def test_a_language_that_whisper_lacks_is_overruled_only_beyond_doubt(
    tag, other, text_probability, audio_probability, expected
):
    text_lid, audio_lid = {other: text_probability}, whisper_hears(other, audio_probability)
    text = "a line that is long enough for language ID"
    assert track_language(tag, text_lid, audio_lid) == expected
    assert line_language(Line(text, text, language=tag), text_lid, audio_lid) == expected
