"""Test the rules that drop a line whatever its score, on made-up evidence."""

from dataclasses import replace

import pytest
from support import judged, made_up_text, measured, selected, spoken

from owsmith import Reason
from owsmith.schemas.evidence import LanguagePosterior, Line, LineScores, PathCost
from owsmith.schemas.reasons import Rule
from owsmith.schemas.recording import Span

pytestmark = pytest.mark.model_free

TEXT = made_up_text(0, 12)
UNIVERSAL = {"in_vocabulary": False, "is_universal": True, "char_error": 0.3, "path_cost": PathCost(1, 12)}


def test_uncertain_language_id_does_not_drop_a_line(tmp_path):
    uncertain = {"text_lid": LanguagePosterior("fra", 0.4, 0.01), "audio_lid": LanguagePosterior("cym", 0.9, 0.01)}
    lines = spoken([*TEXT, "ja ok"], language="deu", in_vocabulary=False)
    assert set(selected(tmp_path, "a", [*lines[:-1], replace(lines[-1], **uncertain)]).reasons) == {None}


@pytest.mark.parametrize("figures", [{"in_vocabulary": False}, UNIVERSAL])
def test_a_line_that_reads_as_another_language_and_does_not_sound_like_its_own_is_dropped(tmp_path, figures):
    foreign = {"text_lid": LanguagePosterior("rus", 0.99, 0.0), "audio_lid": LanguagePosterior("ukr", 0.6, 0.05)}
    *lines, last = spoken(TEXT, language="deu", **figures)
    selection = selected(tmp_path, "a", [*lines, replace(last, **foreign)])
    assert (selection.reasons[-1], selection.rules) == (Reason.WRONG_LANGUAGE, {11: Rule.LANGUAGE_ID})


def test_a_language_that_whisper_lacks_is_not_taken_for_its_neighbour(tmp_path):
    neighbour = LanguagePosterior("ita", 0.95, 0.0)
    lines = spoken(TEXT, language="epo", **UNIVERSAL)
    lines = [replace(line, whisper_scores=None, text_lid=neighbour, audio_lid=neighbour) for line in lines]
    assert set(selected(tmp_path, "a", lines).reasons) == {None}


@pytest.mark.parametrize(("dispute", "expected"), [(0.5, None), (3.0, Reason.WRONG_LANGUAGE)])
def test_a_line_takes_another_language_than_its_track_only_if_whisper_confirms_it(tmp_path, dispute, expected):
    first, guest = spoken(TEXT[:2], **UNIVERSAL)
    guest = replace(guest, language="deu", whisper_scores=LineScores(3, dispute))
    assert selected(tmp_path, "a", [first, guest]).reasons == (None, expected)


def test_a_translation_is_in_the_wrong_language_even_if_whisper_scores_it_well(tmp_path):
    lines = [
        replace(line, audio_lid=LanguagePosterior("por", 0.9, 0.05))
        for line in spoken(TEXT, language="spa", in_vocabulary=False)
    ]
    assert set(selected(tmp_path, "a", lines, language_heard="por").reasons) == {Reason.WRONG_LANGUAGE}


@pytest.mark.parametrize(
    ("text", "heard", "reason"),
    [(TEXT[0], 0.9, Reason.MISMATCH), ("Oh yes", 0.1, Reason.MISMATCH), ("Oh yes", 0.9, None)],
)
def test_an_english_translation_does_not_pass_for_a_transcript_whatever_whisper_says(tmp_path, text, heard, reason):
    (line,) = spoken([text], start=60, in_vocabulary=False, char_error=1.1)
    lines = [*spoken(TEXT), replace(line, audio_lid=LanguagePosterior("eng", heard, heard))]
    assert selected(tmp_path, "a", lines).reasons[-1] == reason


@pytest.mark.parametrize(
    ("char_error", "dispute", "heard", "is_unrelated"),
    [
        (0.9, 0.0, LanguagePosterior("eng", 1.0, 1.0), True),
        (0.5, 3.0, LanguagePosterior("eng", 1.0, 1.0), True),
        (0.5, 0.0, LanguagePosterior("deu", 0.6, 0.3), True),
        (0.5, 0.0, LanguagePosterior("eng", 1.0, 1.0), False),
    ],
)
def test_unrelated_text_is_dropped_at_any_target_unless_all_else_says_that_it_was_misheard(
    tmp_path, recipe, char_error, dispute, heard, is_unrelated
):
    (line,) = spoken(["far off"], start=60, **UNIVERSAL | {"path_cost": PathCost(5, 20), "char_error": char_error})
    lines = [*spoken(TEXT, **UNIVERSAL), replace(line, whisper_scores=LineScores(4, dispute), audio_lid=heard)]
    selection = judged(measured(tmp_path, "a", lines), recipe.changed(filter={"max_label_error": 0.09}))
    assert selection.rules == ({12: Rule.UNRELATED_TEXT} if is_unrelated else {})


@pytest.mark.parametrize(("cost", "char_error", "is_unrelated"), [(2.8, 0.8, True), (2.8, 0.5, False), (2, 0.8, False)])
def test_a_line_may_cost_less_if_the_hypothesis_is_far_from_it(tmp_path, recipe, cost, char_error, is_unrelated):
    last = spoken(["far off"], start=60, **UNIVERSAL | {"path_cost": PathCost(cost, 20), "char_error": char_error})
    selection = judged(measured(tmp_path, "a", [*spoken(TEXT, **UNIVERSAL), *last]), recipe)
    assert selection.rules == ({12: Rule.UNRELATED_TEXT} if is_unrelated else {})


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("Thanks for watching!", Rule.STOCK_PHRASE),
        ("Titulky vytvořil JohnyX", Rule.STOCK_PHRASE),
        ("no no no no no no no", Rule.LOOP),
        ("すごいすごいすごいすごいすごいすごい", Rule.LOOP),
    ],
)
def test_a_recognisers_loop_or_stock_phrase_stays_only_if_it_is_clearly_spoken(tmp_path, text, rule):
    def rule_at(cost, automatic):
        lines = spoken([text], **UNIVERSAL | {"path_cost": PathCost(cost, 5)})
        return selected(tmp_path, "a", lines, automatic=automatic).rules.get(0)

    assert rule_at(1.5, automatic=True) == rule
    assert rule not in (rule_at(0.2, automatic=True), rule_at(1.5, automatic=False))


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
        ({"min_score": 0.99}, Reason.LOW_SCORE),
    ],
)
def test_the_recipes_filters(tmp_path, recipe, setting, reason):
    recording = measured(tmp_path, "a", spoken(TEXT, path_cost=PathCost(0.02, 1)), automatic=True)
    assert set(judged(recording, recipe.changed(filter=setting)).reasons) == {reason}
