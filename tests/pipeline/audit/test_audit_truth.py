"""Test that the report's figures are those of real builds, that they add up, and that its advice changes something."""

import tomllib
from dataclasses import replace

import pytest
from stand_ins import Talk
from support import audit_of, judged, made_up_text, measured, selected, spoken

import owsmith
from owsmith.pipeline.audit.finding_kinds import FINDING_KINDS
from owsmith.pipeline.audit.findings import WRONG_LABEL_FINDINGS
from owsmith.schemas.evidence import LineScores, PathCost
from owsmith.schemas.recording import Span

pytestmark = pytest.mark.model_free


def findings_of(report):
    return {finding["kind"]: finding for finding in report["findings"]}


def with_cost(line, nats, word=1):
    costs = tuple(nats * (number == word) for number in range(len(line.alignment.words)))
    alignment = replace(line.alignment, path_cost=PathCost(1, nats, costs, (0,) * (len(costs) + 1)), hypothesis="ahoj")
    return replace(line, alignment=alignment, whisper_scores=LineScores(4.0, nats / 8, by_word=costs))


def test_the_curve_gives_what_a_build_keeps_with_its_recipe_line(tmp_path, request, monkeypatch):
    request.getfixturevalue("measured")
    monkeypatch.setattr("stand_ins.PathCost", lambda _, worst: PathCost(0.3, 8 * worst))  # for scores of all sizes
    for seed in range(4):
        Talk(seed, lines=12).save(tmp_path / f"raw/{seed}.wav", id=str(seed))
    options = {"evidence": tmp_path / "evidence"}
    curve = owsmith.audit(tmp_path / "raw", tmp_path / "audit", **options)["thresholds"]["filter.min_score"]
    assert len({curve["hours"][at] for at in (0, -2, -1)}) == 3
    for at in (0, -2, -1):
        (tmp_path / "recipe.toml").write_text(curve["recipes"][at])
        manifest = owsmith.build(tmp_path / "raw", tmp_path / f"corpus{at}", recipe=tmp_path / "recipe.toml", **options)
        assert 3600 * curve["hours"][at] == pytest.approx(manifest.seconds["kept"], abs=0.02)
        assert curve["label_error"][at] == pytest.approx(manifest.estimated_label_error, rel=0.03)


@pytest.mark.parametrize("name", ["default", "whisper", "owsm-v3.2", "owsm-v4"])
def test_every_offered_setting_changes_the_recipe_in_force(name):
    recipe, offered = owsmith.load_recipe(name), set()
    for kind, finding in FINDING_KINDS.items():
        if change := finding.change(recipe, ["news"]):
            changed = recipe.changed(**change)
            assert changed != recipe and finding.change(changed, ["news"]) != change
            offered.add(kind)
    assert {"wrong_lines", "doubtful_lines", "bad_sources"} <= offered


def test_a_looser_target_is_looser_and_dropped_sources_stay_dropped(recipe):
    recipe = recipe.changed(filter={"max_label_error": 0.02}, sources={"drop": ["old"]})
    assert FINDING_KINDS["doubtful_lines"].change(recipe, []) == {"filter": {"max_label_error": 0.04}}
    assert FINDING_KINDS["bad_sources"].change(recipe, ["new"]) == {"sources": {"drop": ["old", "new"]}}


def test_the_sections_add_up_and_every_loss_is_a_finding(tmp_path, recipe):
    def recording(name, count, nats, bad, **fields):
        lines = spoken(made_up_text(name, count))
        return measured(tmp_path, name, [*(with_cost(line, nats) for line in lines[:bad]), *lines[bad:]], **fields)

    extra = replace(spoken(["nobody says this"], start=500)[0], alignment=None, cue=Span(3, 30))
    selections = [
        judged(recording("wrong", 20, 60, 4), recipe),
        judged(recording("strict", 90, 5, 80), recipe.changed(filter={"min_score": 1.0})),
        judged(recording("named", 30, 0, 0), recipe).dropped_whole(),
        selected(tmp_path, "extra", [*spoken(made_up_text(0, 12)), extra]),
    ]
    report = audit_of(tmp_path, selections)
    findings, outcomes = findings_of(report), {row["outcome"]: row["hours"] for row in report["outcomes"]}
    near = {"abs": 5e-5}
    for table in (report["outcomes"], report["sources"], *report["hours_by"].values()):
        assert sum(row["hours"] for row in table) == pytest.approx(report["hours"], **near)
    wrong_hours = sum(findings[kind]["hours"] for kind in WRONG_LABEL_FINDINGS if kind in findings)
    assert sum(row["bad_hours"] for row in report["sources"]) == pytest.approx(wrong_hours, **near)
    lost_hours = report["hours"] - outcomes["kept"] - outcomes["no_speech"]
    assert wrong_hours + findings["low_scores"]["hours"] + findings["dropped_sources"]["hours"] == pytest.approx(
        lost_hours, **near
    )
    assert report["findings"][0]["kind"] == "low_scores" and wrong_hours > 0
    assert (findings["unspoken_lines"]["hours"], findings["unspoken_lines"]["line_count"]) == (0, 1)
    assert not findings["unspoken_lines"]["recipe"] and tomllib.loads(findings["reworded_lines"]["recipe"])


@pytest.mark.parametrize(
    ("hypothesis", "is_found"), [("e a", False), ("and here somebody talks for a good while", True)]
)
def test_music_between_captions_is_no_missing_speech(tmp_path, hypothesis, is_found):
    lines = [*spoken(made_up_text(0, 2)), *spoken(made_up_text(1, 2), start=20)]
    recording = selected(tmp_path, "a", lines, uncovered=(Span(10, 15),), uncaptioned_hypotheses=(hypothesis,))
    assert ("missing_lines" in findings_of(audit_of(tmp_path, [recording]))) == is_found


def test_a_czech_clip_marks_only_the_word_in_dispute(tmp_path):
    *lines, last = spoken([*made_up_text(0, 9), "To je ale tvrdý korál."], language="ces", hypothesis="rough letters")
    words = tuple(word._replace(text=word.text.lower().strip(".")) for word in last.alignment.words)
    last = with_cost(replace(last, alignment=replace(last.alignment, words=words)), 60, word=3)
    clips = audit_of(tmp_path, [selected(tmp_path, "a", [*lines, last])])["clips"]
    assert [text for clip in clips if clip["difference"] for text, marked in clip["difference"][0] if marked] == [
        "tvrdý "
    ]
