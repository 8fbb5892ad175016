"""Test when language ID overrules a tag."""

import pytest

from owsmith.pipeline.measure.language_id import line_language, stated_or_heard_language, track_language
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
        ("epo", "ita", 0.97, 0.98, "ita"),
        ("lld", "ita", 0.99, 0.99, "lld"),
    ],
)
def test_a_language_that_whisper_lacks_is_overruled_only_beyond_doubt(
    tag, other, text_probability, audio_probability, expected
):
    text_lid, audio_lid = {other: text_probability}, whisper_hears(other, audio_probability)
    text = "a line that is long enough for language ID"
    assert track_language(tag, text_lid, audio_lid) == expected
    assert line_language(Line(text, text, language=tag), text_lid, audio_lid) == expected


@pytest.mark.parametrize(
    ("text_lid", "heard", "expected"),
    [
        ({"ita": 0.95}, ("fra", 0.9), "ita"),
        ({"ita": 0.4, "fra": 0.3}, ("fra", 0.9), "fra"),
        ({"chv": 0.7}, ("ita", 0.9), "chv"),
        ({"deu": 0.3}, ("eng", 0.95), "eng"),
        ({"ind": 0.1, "ita": 0.05}, ("ita", 0.95), "und"),
        ({"fra": 0.6}, ("ita", 0.9), "und"),
    ],
)
def test_a_track_with_no_tag_and_no_sure_answer_is_undetermined(text_lid, heard, expected):
    assert track_language("und", text_lid, whisper_hears(*heard)) == expected


@pytest.mark.parametrize(("stated", "expected"), [("scn", "scn"), ("fra", "ita"), ("und", "ita")])
def test_subtitled_speech_keeps_a_stated_language_that_whisper_lacks(stated, expected):
    assert stated_or_heard_language(stated, whisper_hears("ita", 0.99)) == expected
