"""Test the line model, its calibration by decoys and the target for label error, on made-up evidence."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import made_up_text, scored, selected, spoken

from owsmith import Reason
from owsmith.pipeline.filter.calibration import fit_calibration, with_histograms, with_scores
from owsmith.pipeline.measure.line_features import disputed_words
from owsmith.schemas.evidence import LineScores, PathCost
from owsmith.schemas.label_error import LabelError
from owsmith.schemas.reasons import Rule
from owsmith.schemas.selection import DecoyGroup, LabelGroup, LabelKind, Selection, UnscoredLine

pytestmark = pytest.mark.model_free

WORDS = 9


def line_with(text, cost, surprisal, usual_cost=4.0, at=(3, 3), per_letter=1.0, length=5):
    """Return a universal aligner's line with a cost on one word, and Whisper's surprisal on one."""
    by_word = tuple(cost if index == at[0] else usual_cost for index in range(WORDS))
    path_cost = PathCost(per_letter, max(by_word), by_word, (0.0,) * (WORDS + 1), (length,) * WORDS)
    (line,) = spoken([text], in_vocabulary=False, is_universal=True, max_local_edits=4, path_cost=path_cost)
    if surprisal is None:
        return replace(line, whisper_scores=None)
    surprisals = tuple(surprisal if index == at[1] else 1.0 for index in range(WORDS))
    return replace(line, whisper_scores=LineScores(3.0, surprisal / 4, by_word=surprisals))


def last_of(folder, usual, last, **fields):
    """Judge a track of usual lines and one more. Return the last one's score and its reason."""
    *texts, text = made_up_text(0, 13)
    lines = [*(line_with(each, **usual) for each in texts), line_with(text, **last)]
    selection = selected(folder, "a", lines, **fields)
    return selection.scores[-1], selection.reasons[-1]


@pytest.mark.parametrize("surprisal", [None, 9])
def test_a_long_word_may_cost_more_than_a_short_one(tmp_path, surprisal):
    usual = {"cost": 10, "surprisal": surprisal and 3}
    reasons = [last_of(tmp_path, usual, {"cost": 50, "surprisal": surprisal, "length": each})[1] for each in (14, 2)]
    assert reasons == [None, Reason.MISMATCH]


def test_a_word_is_wrong_if_both_models_object_to_it(tmp_path):
    usual = {"cost": 10, "surprisal": 3}
    both, reason = last_of(tmp_path, usual, {"cost": 35, "surprisal": 16})
    apart, _ = last_of(tmp_path, usual, {"cost": 35, "surprisal": 16, "at": (1, 7)})
    assert both < 0.2 and reason == Reason.MISMATCH and apart > 0.5
    assert last_of(tmp_path, usual, {"cost": 55, "surprisal": 2})[1] is None  # a slur or a cough
    assert last_of(tmp_path, usual, {"cost": 10, "surprisal": 16})[1] is None  # a rare name


def test_the_ledger_can_name_the_word_in_dispute():
    line = line_with("one two three four five six seven eight nine", cost=45, surprisal=16)
    assert disputed_words(line) == disputed_words(replace(line, whisper_scores=None)) == ["four"]


def test_a_line_is_measured_against_its_own_track(tmp_path):
    rough = {"cost": 35, "surprisal": None}
    in_clear, _ = last_of(tmp_path, {"cost": 5, "surprisal": None}, rough)
    in_noise, _ = last_of(tmp_path, {"cost": 16, "surprisal": None}, rough)
    assert in_clear < 0.75 < in_noise


def test_a_chance_match_in_the_wrong_track_is_dropped(tmp_path):
    weak = {"cost": 28, "surprisal": None, "per_letter": 2.5}
    assert last_of(tmp_path, {"cost": 30, "surprisal": None, "per_letter": 5}, weak)[1] == Reason.MISMATCH
    assert last_of(tmp_path, {"cost": 20, "surprisal": None}, weak)[1] is None


def test_a_whole_wrong_word_drops_a_recognisers_line_though_the_rest_is_clear(tmp_path):
    usual = {"cost": 6, "surprisal": None, "per_letter": 0.3}
    assert last_of(tmp_path, usual, usual | {"cost": 60}, automatic=True)[1] == Reason.MISMATCH
    assert last_of(tmp_path, usual, usual, automatic=True)[1] is None


def test_whisper_has_no_say_in_a_recognisers_line(tmp_path):
    usual = {"cost": 10, "surprisal": 3}
    scores = {last_of(tmp_path, usual, {"cost": 30, "surprisal": it}, automatic=True)[0] for it in (0.1, 16, None)}
    assert len(scores) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("wrong_share", "bias"), [(0.02, 2.0), (0.1, -2.0), (0.3, 0.0)])
def test_decoys_recover_the_share_of_wrong_lines_from_a_biased_model(seed, wrong_share, bias):
    rng, group = np.random.default_rng(seed), DecoyGroup("ces", LabelKind.TYPED, "universal")

    def lines(are_wrong):
        # With these means and this variance, a line's value is its true log-likelihood ratio.
        log_ratios = rng.normal(np.where(are_wrong, 4.5, -4.5), 3) + bias
        return [UnscoredLine(group, log_ratio, 0.1, 0.0) for log_ratio in log_ratios.tolist()]

    are_wrong = rng.random(4000) < wrong_share
    blank = {"scores": (0.0,) * 4000, "errors": (None,) * 4000}
    selection = Selection(None, **blank, unscored=dict(enumerate(lines(are_wrong))), decoys=lines([True] * 1000))
    calibrations = dict(fit_calibration(*pair) for pair in with_histograms(selection).histograms.log_ratios.items())
    scores = np.array(with_scores(selection, calibrations).scores)
    assert calibrations[group].offset == pytest.approx(-bias, abs=0.6)
    assert (1 - scores).mean() == pytest.approx(are_wrong.mean(), rel=0.2, abs=0.01)
    assert (1 - scores[scores > 0.5]).sum() == pytest.approx(are_wrong[scores > 0.5].sum(), rel=0.5, abs=6)


def with_errors(lines):
    """Return a selection with a kept line for each language, length and expected error."""
    languages, lengths, errors = zip(*lines, strict=True)
    groups = tuple(LabelGroup(language, LabelKind.TYPED) for language in languages)
    scores = tuple(1 - 4 * error for error in errors)
    return Selection(None, (None,) * len(lines), scores, lengths, errors=errors, groups=groups)


LINES = st.tuples(st.sampled_from(["ces", "eng"]), st.floats(0.5, 20), st.floats(0.0005, 0.25))


@given(st.lists(st.lists(LINES, min_size=1, max_size=20), min_size=1, max_size=4), st.floats(0.001, 0.09))
def test_each_language_keeps_its_best_lines_and_as_many_as_meet_the_target(recipe, recordings, target):
    selections = scored(list(map(with_errors, recordings)), recipe.changed(filter={"max_label_error": target}))
    for language in ("ces", "eng"):
        kept, dropped = [], []
        for lines, selection in zip(recordings, selections, strict=True):
            for (own, length, error), reason in zip(lines, selection.reasons, strict=True):
                (dropped if reason else kept).extend([(error, length)] * (own == language))
        assert sum((error - target) * length for error, length in kept) <= 1e-4
        if dropped:
            assert max(kept, default=(0,))[0] < min(dropped)[0]
            next_best = [line for line in dropped if line[0] <= 1.03 * min(dropped)[0]]
            assert sum((error - target) * length for error, length in kept + next_best) > -1e-4


def test_by_default_no_likely_error_is_kept_to_fill_the_target_and_hard_audio_is_not_lost(recipe):
    lines = [("eng", 5, 0.0005)] * 500 + [("eng", 5, 0.2)] + [("ces", 5, 0.02)] * 10 + [("ces", 5, 0.1)]
    (selection,) = scored([with_errors(lines)], recipe)
    assert selection.rules == {500: Rule.LIKELY_WRONG, 511: Rule.MAX_LABEL_ERROR}
    assert Counter(selection.reasons) == {None: 510, Reason.MISMATCH: 1, Reason.LOW_SCORE: 1}


@given(st.floats(0, 0.5), st.floats(1, 1e9))
def test_an_interval_holds_its_estimate_and_narrows_with_more_speech(share, seconds):
    small, large = (LabelError.of(share * size, size) for size in (seconds, 100 * seconds))
    assert small.interval[0] <= large.interval[0] + 1e-6 <= large.estimate + 2e-6
    assert large.estimate <= large.interval[1] <= small.interval[1]
