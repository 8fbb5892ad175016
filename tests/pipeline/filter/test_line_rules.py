"""Test the rules that keep or drop a line, on made-up evidence."""

from dataclasses import replace

import pytest
from support import made_up_text, measured, selected, spoken

from owsmith import Reason
from owsmith.pipeline.filter.rules import judge
from owsmith.schemas import evidence
from owsmith.schemas.evidence import LanguagePosterior, Line
from owsmith.schemas.recording import Span

pytestmark = pytest.mark.model_free

TEXT = made_up_text(0, 12)


def with_scores(line, gain=4.0, dispute=0.0, competing_margin=0.0, **scores):
    return replace(
        line,
        whisper_scores=evidence.LineScores(gain, dispute, competing_margin),
        alignment=replace(line.alignment, **scores),
    )


def last_line_reason(folder, lines, **scores):
    return selected(folder, "a", [*lines[:-1], with_scores(lines[-1], **scores)]).reasons[-1]


def test_a_line_is_judged_against_its_own_recording(tmp_path):
    rough = {"char_error": 0.4, "max_local_edits": 6, "gain": 1.5}
    assert last_line_reason(tmp_path, spoken(TEXT), **rough) == Reason.MISMATCH
    assert last_line_reason(tmp_path, spoken(TEXT, char_error=0.3), **rough) is None


def test_a_confident_whisper_score_saves_a_line_that_the_aligner_misheard_but_not_one_that_omits_speech(tmp_path):
    assert last_line_reason(tmp_path, spoken(TEXT), char_error=0.4, max_local_edits=6) is None
    assert (
        last_line_reason(tmp_path, spoken(TEXT), char_error=0.4, max_local_edits=9, hypothesis_letters=63)
        == Reason.MISMATCH
    )


def test_one_wrong_word_fails_a_line_only_if_both_models_dispute_it(tmp_path):
    assert last_line_reason(tmp_path, spoken(TEXT), char_error=0.08, max_local_edits=4, dispute=4) == Reason.MISMATCH
    assert last_line_reason(tmp_path, spoken(TEXT), char_error=0.08, max_local_edits=4) is None
    assert last_line_reason(tmp_path, spoken(TEXT), dispute=4) is None
    assert (
        last_line_reason(tmp_path, spoken(TEXT), char_error=0.02, max_local_edits=1, competing_margin=12)
        == Reason.MISMATCH
    )
    assert last_line_reason(tmp_path, spoken(TEXT), char_error=0.02, max_local_edits=1, competing_margin=7) is None


@pytest.mark.parametrize(
    ("scores", "reason"),
    [
        ({}, None),
        ({"gain": 0.1}, Reason.MISMATCH),
        ({"dispute": 4}, Reason.MISMATCH),
        ({"hypothesis_letters": 90}, Reason.MISMATCH),
    ],
)
def test_in_a_stretch_that_the_aligner_cannot_make_out_whisper_decides(tmp_path, scores, reason):
    assert (
        last_line_reason(tmp_path, spoken(TEXT, language="pol", in_vocabulary=False, char_error=0.6), **scores)
        == reason
    )


def test_uncertain_language_id_does_not_drop_a_line(tmp_path):
    uncertain = {"text_lid": LanguagePosterior("fra", 0.4, 0.01), "audio_lid": LanguagePosterior("cym", 0.9, 0.01)}
    lines = spoken([*TEXT, "ja ok"], language="deu", in_vocabulary=False)
    assert set(selected(tmp_path, "a", [*lines[:-1], replace(lines[-1], **uncertain)]).reasons) == {None}


def test_a_line_that_reads_as_another_language_and_does_not_sound_like_its_own_is_not_mislabelled(tmp_path):
    foreign = {"text_lid": LanguagePosterior("rus", 0.99, 0.0), "audio_lid": LanguagePosterior("ukr", 0.6, 0.05)}
    *lines, last = spoken(TEXT, language="deu", in_vocabulary=False)
    assert selected(tmp_path, "a", [*lines, replace(last, **foreign)]).reasons[-1] == Reason.WRONG_LANGUAGE


def test_lines_that_no_model_can_judge_are_unverifiable_and_not_mismatched(tmp_path):
    lines = spoken(TEXT, language="kat", in_vocabulary=False, char_error=0.6)
    for unjudged in (
        [with_scores(line, gain=-0.02) for line in lines],
        [replace(line, whisper_scores=None) for line in lines],
    ):
        assert set(selected(tmp_path, "a", unjudged).reasons) == {Reason.UNVERIFIABLE}


def test_a_translation_is_in_the_wrong_language_even_if_whisper_scores_it_well(tmp_path):
    lines = [
        replace(line, audio_lid=LanguagePosterior("por", 0.9, 0.05))
        for line in spoken(TEXT, language="spa", in_vocabulary=False)
    ]
    assert set(selected(tmp_path, "a", lines, language_heard="por").reasons) == {Reason.WRONG_LANGUAGE}


def test_a_weak_pass_in_a_wrong_track_is_taken_for_chance(tmp_path):
    lines = [with_scores(line, gain=-0.5) for line in spoken(TEXT, language="pol", in_vocabulary=False)]
    assert last_line_reason(tmp_path, lines, gain=0.8) == Reason.MISMATCH


def test_each_unaligned_line_has_its_own_reason(tmp_path):
    first, second, third = spoken(TEXT[:1]) + spoken(TEXT[1:2], start=10) + spoken(TEXT[2:3], start=20)
    unaligned = Line("lost words", "lost words")
    lines = [first, unaligned, second, unaligned, Line("[Music]", ""), third, replace(unaligned, cue=Span(500, 502))]
    assert selected(tmp_path, "a", lines, uncovered=(Span(5, 9),)).reasons == (
        None, Reason.MISMATCH, None, Reason.NOT_SPOKEN, Reason.NO_WORDS, None, Reason.PAST_END,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"languages": ["de"]}, Reason.UNWANTED_LANGUAGE),
        ({"languages": ["en"]}, None),
        ({"automatic_captions": False}, Reason.AUTOMATIC_CAPTIONS),
        ({"min_score": 0.95}, Reason.LOW_SCORE),
    ],
)
def test_the_recipes_filters(tmp_path, recipe, setting, reason):
    recording = measured(tmp_path, "a", spoken(TEXT, char_error=0.1), automatic=True)
    assert set(judge(recording, recipe.changed(filter=setting)).reasons) == {reason}


@pytest.mark.parametrize(
    ("text", "heard", "reason"),
    [(TEXT[0], 0.9, Reason.MISMATCH), ("Oh yes", 0.1, Reason.MISMATCH), ("Oh yes", 0.9, None)],
)
def test_an_english_translation_does_not_pass_for_a_transcript_whatever_whisper_says(tmp_path, text, heard, reason):
    (line,) = spoken([text], start=60, in_vocabulary=False, char_error=1.1)
    lines = [*spoken(TEXT), replace(line, audio_lid=LanguagePosterior("eng", heard, heard))]
    assert selected(tmp_path, "a", lines).reasons[-1] == reason
