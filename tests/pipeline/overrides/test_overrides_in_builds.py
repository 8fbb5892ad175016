"""Test that builds honour a person's decisions, with stand-in models. test_review.py has a real correction."""

import shutil
from dataclasses import replace

import pytest
from stand_ins import Talk, contents, windows
from support import judged, made_up_text, rows, select, spoken
from support import measured as measure

import owsmith
from owsmith.pipeline.blocklist.erase import apply_takedowns
from owsmith.pipeline.blocklist.fingerprint import TimedLine, fingerprint_text
from owsmith.pipeline.blocklist.store import Takedowns, add_takedowns
from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.overrides.erase import erase_overrides, erasure_of
from owsmith.pipeline.overrides.file import change_overrides, read_overrides
from owsmith.schemas.overrides import Action, Override

pytestmark = pytest.mark.model_free


def line_reasons(corpus):
    reasons = {}
    for line in rows(corpus / "ledger/lines"):
        reasons.setdefault(line["recording_id"], []).append(line["reason"])
    return reasons


def on_line(action, name, talk, number, **fields):
    return Override(action, name, start=4 * number + 0.1, end=4 * number + 3.9, text=talk.text[number], **fields)


def test_decisions_overrule_the_models_but_no_licence_test_set_or_takedown(tmp_path, measured, recipe):
    raw, corpus = tmp_path / "raw", tmp_path / "corpus"
    talks = {name: Talk(seed) for seed, name in enumerate(["kept", "whole", "of-channel", "closed", "tested", "gone"])}
    for name, talk in talks.items():
        license = "All rights reserved" if name == "closed" else "CC-BY-4.0"
        talk.save(raw / f"{name}.wav", id=name, channel_id=f"by-{name}", license=license)
    (tmp_path / "test.txt").write_text(talks["tested"].text[0])
    strict = recipe.changed(filter={"min_score": 1.0})
    owsmith.build(raw, corpus, recipe=strict, exclude=tmp_path / "test.txt")
    assert not windows(corpus)

    decisions = [on_line(Action.KEEP, name, talk, number) for name, talk in talks.items() for number in range(3)]
    decisions += [Override(Action.DROP, "whole"), Override(Action.DROP, channel_id="by-of-channel")]
    change_overrides(str(corpus), lambda _: [*decisions, on_line(Action.DROP, "kept", talks["kept"], 2)])
    owsmith.takedown(corpus, videos="gone")
    assert not any(talks["gone"].text[0].encode() in content for content in contents(corpus).values())
    change_overrides(str(corpus), lambda old: [*old, on_line(Action.KEEP, "gone", talks["gone"], 0)])
    shutil.rmtree(corpus / "evidence")
    owsmith.build(raw, corpus)
    assert talks["gone"].text[0] not in (corpus / "overrides.csv").read_text()
    assert line_reasons(corpus) == {
        "kept": [None, None, "override"], "tested": ["excluded", None, None],
        "whole": ["low_score"] * 3, "of-channel": ["low_score"] * 3,
    }  # fmt: skip
    assert {window["recording_id"] for window in windows(corpus).values()} == {"kept", "tested"}


def test_a_named_file_is_remembered_and_drops_windows_whose_input_is_gone(tmp_path, measured, run):
    raw, corpus, named = tmp_path / "raw", tmp_path / "corpus", tmp_path / "mine.csv"
    for seed, name in enumerate("abc"):
        Talk(seed).save(raw / f"{name}.wav", id=name)
    named.write_text("action,recording_id\ndrop,a\n")
    assert run("build", raw, "--out", corpus, "--overrides", named)[0] == 0
    assert line_reasons(corpus)["a"] == ["override"] * 3

    for file in raw.glob("b.*"):
        file.unlink()
    correction = on_line(Action.CORRECT, "b", Talk(1), 2, corrected_text="What was really said.")
    change_overrides(str(corpus), lambda old: [*old, correction])
    named.write_text("action,recording_id\ndrop,c\n")
    owsmith.build(raw, corpus, overrides=named)
    assert line_reasons(corpus) == {"a": [None] * 3, "b": [None, None, "override"], "c": ["override"] * 3}
    assert [row.recording_id for row in read_overrides(str(corpus))] == ["b", "c"]
    assert "is not a file" in run("build", raw, "--out", corpus, "--overrides", tmp_path / "absent.csv")[0]


def test_a_correction_hides_no_line_from_a_test_set(tmp_path, recipe):
    sentence = "by morning the dough will have grown to twice its size"
    (tmp_path / "test.txt").write_text(sentence)
    exclusion = owsmith.ExcludeTestSets(recipe, [tmp_path / "test.txt"])
    lines = spoken(["by morning the dough will be grown to twice the size", "nothing of the kind"])
    recording = measure(tmp_path, "a", [replace(lines[0], replaced_text=sentence), lines[1]])
    assert select(tmp_path, [judged(recording, recipe)], exclusion)["a"].reasons == ("excluded", None)


def test_a_correction_hides_no_line_from_a_takedown(tmp_path, recipe):
    texts = made_up_text(0, 4)
    original, corrected = (
        measure(tmp_path, name, spoken(each)) for name, each in (("a", texts), ("b", made_up_text(1, 4)))
    )
    timed = [TimedLine(line.text, [(word.text, word.start) for word in line.alignment.words]) for line in spoken(texts)]
    takedowns = add_takedowns(str(tmp_path), Takedowns({"elsewhere": fingerprint_text(timed)}, frozenset()))
    selection = apply_takedowns(judged(original.with_evidence(corrected.evidence_path), recipe), takedowns)
    assert selection.reasons == ("taken_down",) * 4
    assert not any(line.text for line in load_evidence(corrected).lines)


def test_a_copy_of_taken_down_speech_loses_its_decisions_and_its_neighbours_keep_theirs(tmp_path, recipe):
    texts, corpus = made_up_text(0, 20), tmp_path / "corpus"
    lines = spoken(texts)
    timed = [TimedLine(line.text, [(word.text, word.start) for word in line.alignment.words]) for line in lines[:4]]
    takedowns = add_takedowns(str(corpus), Takedowns({"elsewhere": fingerprint_text(timed)}, frozenset()))
    selection = apply_takedowns(judged(measure(tmp_path, "copy", lines), recipe), takedowns)
    left = selection.reasons.index(None)
    first, last_erased, neighbour = (lines[index].alignment.span for index in (0, left - 1, left))
    touching = Override(Action.KEEP, "copy", "", round(last_erased.end - 0.05, 3), neighbour.end, texts[left])
    spared = [touching, Override(Action.DROP, "copy", text=texts[-1])]
    on_copy = [Override(Action.KEEP, "copy", "", *first, texts[0]), Override(Action.KEEP, "copy", text=texts[1])]
    change_overrides(str(corpus), lambda _: [*on_copy, *spared])
    erase_overrides(str(corpus), dict(erasure_of(selection)))
    assert read_overrides(str(corpus)) == [Override(Action.DROP, "copy", "", *first), *spared]
