"""Power laws with planted exponents, nested shares, and a small sweep that is stopped and resumed."""

import json
from itertools import product

import numpy as np
import pytest
from tones import tone_row, write_rows

import owsmith
from owsmith import UserError
from owsmith.schemas.training import RowFilter
from owsmith.trainer.data.corpora import open_corpora
from owsmith.trainer.data.index import build_index
from owsmith.trainer.engine.trainer import Trainer
from owsmith.trainer.scaling.analysis import fit_laws
from owsmith.trainer.scaling.laws import _t_critical_value

GRID = {"parameters": np.repeat([1e6, 4e6, 16e6], 3), "hours": np.tile([10, 40, 160], 3)}


def planted(parameters, hours):
    return 50 * parameters**-0.2 * hours**-0.35


def test_students_t_is_as_tabulated():
    assert list(map(_t_critical_value, (1, 2, 6, 30))) == pytest.approx([12.706, 4.303, 2.447, 2.042], abs=1e-3)


def test_intervals_hold_the_planted_exponent_and_a_larger_run_nineteen_times_in_twenty():
    rng, inside = np.random.default_rng(0), []
    for _ in range(500):
        law = owsmith.fit_power_law(planted(**GRID) * rng.lognormal(0, 0.05, 9), GRID)
        larger = law.predict(parameters=1e8, hours=1000), planted(1e8, 1000) * rng.lognormal(0, 0.05)
        pairs = [(law.exponent("parameters"), -0.2), (law.exponent("hours"), -0.35), larger]
        inside.append([fitted["interval"][0] < true < fitted["interval"][1] for fitted, true in pairs])
    assert np.mean(inside, axis=0) == pytest.approx([0.95] * 3, abs=0.03)


def test_each_language_has_its_own_law_and_the_largest_run_is_predicted_without_itself():
    def run(size, share):
        odd = 2 if (size, share) == (16e6, 1) else 1
        errors = {"all": {"cer": odd * planted(size, 100 * share)}, "deu": {"cer": size**-0.1 * (7 * share) ** -0.5}}
        hours = {"all": 100 * share, "deu": 7 * share}
        return {
            "model": str(size),
            "share": share,
            "parameters": size,
            "flops": size**2,
            "hours": hours,
            "errors": errors,
        }

    runs = [run(size, share) for size, share in product([1e6, 4e6, 16e6], [0.1, 0.3, 1])]
    fitted = fit_laws(runs, {"parameters": 2, "hours": 3})["cer"]
    assert fitted["all"]["largest_left_out"]["relative_error"] == pytest.approx(-0.5)
    assert [fitted["deu"]["law"][name]["exponent"] for name in GRID] == pytest.approx([-0.1, -0.5])
    assert fitted["deu"]["compute_law"]["flops"]["exponent"] == pytest.approx(-0.05)
    assert fitted["deu"]["prediction"]["predicted"] == pytest.approx(32e6**-0.1 * 21**-0.5)


@pytest.mark.parametrize(("errors", "sizes"), [([1, 0, 2], [1, 2, 3]), ([1, 2, 3], [2, 2, 2]), ([1, 2], [1]), ([], [])])
def test_points_that_determine_no_law_are_refused(errors, sizes):
    with pytest.raises(UserError):
        owsmith.fit_power_law(errors, {"parameters": sizes})


def test_a_smaller_share_lies_within_a_larger(tmp_path):
    corpora = open_corpora(write_rows(tmp_path, [tone_row(at) for at in range(400)], group=150))
    surveys = (build_index(corpora, "train", RowFilter(share=share)) for share in (0.1, 0.5, 1))
    small, half, whole = (
        {row["id"] for piece in it.pieces for row in it.read_windows(piece, range(piece.rows))} for it in surveys
    )
    assert small < half < whole and 25 < len(small) < 55 and 170 < len(half) < 230


@pytest.mark.slow
def test_a_sweep_resumes_after_a_crash_and_reports_and_plots_its_laws(tmp_path, run, monkeypatch):
    rows = [tone_row(at, [at % 4, 1], ("eng", "deu")[at % 2]) for at in range(22)]
    corpus, step, taken = write_rows(write_rows(tmp_path / "corpus", rows[:20]), rows[20:], "test"), Trainer.step, []
    (recipe := tmp_path / "recipe.toml").write_text("save_minutes = 0\n")
    command = (
        "scaling",
        corpus,
        "--out",
        tmp_path / "out",
        "--models=owsm-ctc-tiny:8,owsm-ctc-tiny:16",
        "--shares=50%,1",
    )
    command += ("--steps=2", "--batch-size=1", "--recipe", recipe, "--predict-hours=1")

    def crashing(learner, number, batches):
        taken.append(number)
        if len(taken) == 4:
            raise MemoryError
        return step(learner, number, batches)

    monkeypatch.setattr(Trainer, "step", crashing)
    assert "MemoryError" in run(*command)[0]
    code, out, _ = run(*command)
    assert not code and taken == [1, 2, 1, 2, 2, 1, 2, 1, 2] and "loss, deu" in out
    report = json.loads((tmp_path / "out/report.json").read_bytes())
    assert [len({str(entry[name]) for entry in report["runs"]}) for name in ("parameters", "hours", "flops")] == [
        2,
        2,
        2,
    ]
    assert report["laws"]["loss"]["all"]["prediction"]["hours"] == pytest.approx(1)
    assert b"exponent" in (tmp_path / "out/scaling.svg").read_bytes()
    assert "was begun with steps 2, not 3" in run(*command, "--steps=3")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["whisper-tiny"]}, "no OWSM or OWLS preset"),
        ({"models": ["owsm-tiny:30"]}, "a multiple of 8"),
        ({"shares": [25, 50]}, "at most 1"),
        ({}, "needs a test or a dev split"),
    ],
)
def test_a_bad_option_raises_a_user_error(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        owsmith.scaling(
            write_rows(tmp_path, [tone_row(0)]), out=tmp_path / "out", **{"models": ["owsm-tiny"]} | options
        )
