"""Test romanisation by sound."""

import string
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from owsmith.language.romanise import romanise, romanise_characters

pytestmark = pytest.mark.model_free


@pytest.mark.parametrize(
    ("language", "text", "letters"),
    [
        ("ces", "Příště žádný čaj!", "przhishtyezhadnychaj"),
        ("fin", "Hyvää päivää", "hyvapaiva"),
        ("rus", "шапка", "shapka"),
        ("ukr", "гора", "hora"),
        ("hin", "भारत", "bharat"),  # with its inherent vowel, and without the silent last one
        ("tha", "เขาไป", "khaopai"),  # both vowels are written before the consonant that they follow
        ("kor", "안녕", "anyeong"),
        ("zho", "一百个人", "yibaigeren"),
        ("yue", "佢要去銀行 OK", "keoiyiuheoinganhongok"),
        ("jpn", "今日は東京へ", "kyouwatoukyoue"),
        ("ara", "كِتَاب", "kitab"),
    ],
)
def test_each_script_is_written_by_its_sound(language, text, letters):
    assert romanise(text, language) == romanise(unicodedata.normalize("NFD", text), language) == letters


def test_a_kanji_is_read_as_its_word_requires_and_shares_the_words_letters():
    assert romanise_characters("山と火山", "jpn") == ["yama", "to", "ka", "zan"]


def test_a_line_in_two_scripts_keeps_both():
    assert romanise("iPhoneを買う", "jpn") == "iphoneokau"
    assert romanise("новый iPhone", "rus") == "novyiphone"


@given(st.text(st.characters(max_codepoint=0x9FFF), max_size=30), st.sampled_from(["und", "jpn", "hin", "tha", "ara"]))
def test_any_text_gives_only_plain_letters_for_each_character(text, language):
    text = unicodedata.normalize("NFKC", text)
    by_character = romanise_characters(text, language)
    assert len(by_character) == len(text)
    assert set("".join(by_character)) <= set(string.ascii_lowercase)
