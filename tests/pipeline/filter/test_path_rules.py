"""Test the rules for the universal aligner's lines, on made-up evidence."""

from dataclasses import replace

import pytest
from support import made_up_text, selected, spoken

from owsmith import Reason
from owsmith.schemas.evidence import LanguagePosterior, LineScores, PathCost

pytestmark = pytest.mark.model_free


def reasons(folder, *measurements, **fields):
    """Judge a line for each `(cost per letter, worst cost)`, which Whisper's gain and dispute may follow."""
    lines = []
    for line, figures in zip(spoken(made_up_text(0, len(measurements))), measurements, strict=True):
        alignment = replace(line.alignment, in_vocabulary=False, char_error=0.4, path_cost=PathCost(*figures[:2]))
        scores = LineScores(*figures[2:]) if figures[2:] else None
        lines.append(replace(line, alignment=alignment, whisper_scores=scores, **fields))
    return list(selected(folder, "a", lines).reasons)


def test_a_language_that_whisper_lacks_is_judged_by_the_path_alone(tmp_path):
    neighbour = LanguagePosterior("ita", 0.95, 0.0)
    judged = reasons(tmp_path, *[(1, 15)] * 8, (1.5, 50), (5, 20), text_lid=neighbour, audio_lid=neighbour)
    assert judged == [None] * 8 + [Reason.MISMATCH] * 2


def test_a_line_is_measured_against_its_track_but_never_only_against_itself(tmp_path):
    assert reasons(tmp_path, *[(1, 8)] * 9, (1, 38))[-1] == Reason.MISMATCH
    assert reasons(tmp_path, *[(1, 23)] * 9, (1, 38))[-1] is None
    assert reasons(tmp_path, (1, 55)) == [Reason.MISMATCH]
    assert reasons(tmp_path, *[(1, 55)] * 10) == [Reason.MISMATCH] * 10


def test_whisper_decides_a_close_case_only_as_far_as_it_knows_the_language(tmp_path):
    assert reasons(tmp_path, *[(1, 10, 3, 0.5)] * 9, (1, 32, 3, 0.5))[-1] is None
    assert reasons(tmp_path, *[(1, 10, 3, 0.5)] * 9, (1, 32, 3, 3.5))[-1] == Reason.MISMATCH
    assert reasons(tmp_path, *[(1, 10, 3, 7.0)] * 9, (1, 32, 3, 10.0))[-1] is None
    assert reasons(tmp_path, *[(1, 10, 3, 0.5)] * 9, (2, 10, 0, 0.5))[-1] == Reason.MISMATCH
    assert reasons(tmp_path, *[(1, 10, 3, 0.5)] * 9, (1, 10, 0, 0.5))[-1] is None


def test_a_chance_match_in_the_wrong_track_is_dropped(tmp_path):
    assert reasons(tmp_path, *[(5, 30)] * 9, (2.5, 20)) == [Reason.MISMATCH] * 10
    assert reasons(tmp_path, *[(1, 20)] * 9, (2.5, 20)) == [None] * 10


def test_a_matching_line_in_another_language_than_its_label_is_dropped(tmp_path):
    other = LanguagePosterior("deu", 0.95, 0.0)
    assert reasons(tmp_path, (1, 10, 3, 0.5), text_lid=other, audio_lid=other) == [Reason.WRONG_LANGUAGE]


@pytest.mark.parametrize(("dispute", "expected"), [(0.5, None), (3.0, Reason.WRONG_LANGUAGE)])
def test_a_line_takes_another_language_than_its_track_only_if_whisper_confirms_it(tmp_path, dispute, expected):
    first, guest = spoken(made_up_text(0, 2), in_vocabulary=False, path_cost=PathCost(1, 10))
    guest = replace(guest, language="deu", whisper_scores=LineScores(3, dispute))
    assert selected(tmp_path, "a", [first, guest]).reasons == (None, expected)
