"""Test the score quantile through its Beam transform, on made-up evidence."""

import pytest
from support import lines_dropped_as, made_up_text, measured, select, spoken

import owsmith
from owsmith import Reason
from owsmith.schemas.evidence import PathCost

pytestmark = pytest.mark.model_free


def test_the_quantile_is_taken_within_each_language(tmp_path, recipe):
    def lines_of_rising_error(language, worst):
        return [
            spoken(made_up_text(n, 1), start=5 * n, language=language, path_cost=PathCost(worst * n, n))[0]
            for n in range(20)
        ]

    inputs = [
        measured(tmp_path, "a", lines_of_rising_error("eng", 0.05)),
        measured(tmp_path, "b", lines_of_rising_error("deu", 0.15)),
    ]
    selections = select(tmp_path, inputs, owsmith.FilterLines(recipe.changed(filter={"score_quantile": 0.1})))
    assert [lines_dropped_as(selections[name], Reason.LOW_SCORE) for name in "ab"] == [[18, 19], [18, 19]]
