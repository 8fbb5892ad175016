"""Test how a label is divided into words as they are written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from owsmith.language.words import join_texts
from owsmith.pipeline.text.spoken_form import spoken_form
from owsmith.pipeline.text.written_words import written_words
from owsmith.schemas.evidence import Word

pytestmark = pytest.mark.model_free


def words_of(label, language):
    timed = [Word(word.text, at, at + 0.5) for at, word in enumerate(spoken_form(label, language))]
    return written_words(label, language, timed)


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("eng", ['"Well…', "it's", "well-known,", "Mr.", 'Lee."']),
        ("eng", ["ﬁve", "(or", "$3.50)", "—so", "50%"]),
        ("fra", ["Il", "dit :", "« Combien ? »", "3 000", "euros !"]),
        ("deu", ["„Nein“,", "sagte", "er."]),
        ("spa", ["Oye,", "¿qué", "tal?"]),
        ("zho", ["他", "说：", "「你", "好！」", "再", "见。"]),
        ("jpn", ["こ", "れ", "はiPhoneで", "す。"]),
        ("tha", ["สวัสดีครับ", "น้ำเย็น"]),
        ("hin", ["मैं", "वापस", "आऊँगा।"]),
        ("ara", ["مرحبا،", "كيف", "حالك؟"]),
    ],
)
def test_words_keep_their_case_and_punctuation(language, expected):
    label = ("" if language in ("zho", "jpn") else " ").join(expected)
    assert [word.text for word in words_of(label, language)] == expected


def test_a_written_word_spans_all_its_spoken_words():
    assert [word[2:] for word in words_of("A well-known fact", "eng")] == [(0, 0.5), (1, 2.5), (3, 3.5)]


def test_the_times_of_another_text_give_no_words():
    assert written_words("Two words", "eng", [Word("one", 0, 1)]) == []


@given(st.lists(st.text("aZé…ﬁ½３.,«»(\"-'你。「ｶﾞกำ%$7", min_size=1, max_size=6), min_size=1, max_size=6))
def test_the_words_join_into_the_label_again(parts):
    label = join_texts(parts)
    words = words_of(label, "eng")
    if words:
        assert join_texts(word.text for word in words) == label
        assert all(label.startswith(word.text, word.offset) and word.start < word.end for word in words)
    else:
        assert not spoken_form(label, "eng")
