"""Test how decoys are made from a track's lines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from support import made_up_text, spoken

from owsmith.pipeline.measure.decoys import decoy_texts

pytestmark = pytest.mark.model_free


@given(st.integers(0, 1000), st.integers(4, 120), st.booleans())
def test_a_bounded_sample_of_lines_gets_one_wrong_word_and_the_same_each_time(seed, count, is_machine_made):
    lines = spoken(made_up_text(seed, count, words=4))
    decoys = dict(decoy_texts(lines, is_machine_made))
    assert decoys == dict(decoy_texts(lines, is_machine_made))
    assert min(count // 4, 24) // 2 - 1 <= len(decoys) <= min(count // 4, 24)
    assert all(Levenshtein.distance(lines[index].text.split(), text.split()) == 1 for index, text in decoys.items())
