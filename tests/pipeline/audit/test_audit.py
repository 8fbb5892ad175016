"""The audit's figures: of the demo's sample, and of ledgers written from made-up evidence."""

import json
import shutil
import tomllib
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import audit_of, made_up_text, only_file, rows, selected, spoken

import owsmith
from owsmith.pipeline.audit import sampling
from owsmith.pipeline.audit.examples import word_diff
from owsmith.schemas import evidence as records
from owsmith.schemas.recording import Span


def affected_by_finding(report):
    return {
        finding["kind"]: finding.get("sources") or [row["recording_id"] for row in finding["recordings"]]
        for finding in report["findings"]
    }


@pytest.fixture(scope="module")
def corpus_audit(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("audit")
    return owsmith.audit(corpus, out, workers=2), out


def test_each_planted_fault_is_named_with_its_recording(corpus_audit, corpus):
    report, out = corpus_audit
    assert report == json.loads((out / "report.json").read_bytes())
    assert affected_by_finding(report) == {
        "wrong_lines": ["tides"], "missing_lines": ["tides"], "duplicates": ["bread-again"], "unlicensed": ["beans"],
        "wrong_language_tag": ["stars"], "broken_files": ["river"], "shifted_captions": ["bicycle"],
        "markup": ["bicycle"],
    }  # fmt: skip
    assert [line["text"][:15] for line in report["mislabelled"]] == ["Please remember"]
    assert {row["outcome"]: row["hours"] for row in report["outcomes"] if row["hours"]} == pytest.approx(
        {reason: seconds / 3600 for reason, seconds in owsmith.read_manifest(corpus).seconds.items()}, abs=1e-5
    )
    assert all(
        sum(row["hours"] for row in table) == pytest.approx(report["hours"], abs=1e-4)
        for table in report["hours_by"].values()
    )
    assert ("deu", "eng", "eng") in {(row["tagged"], row["read"], row["heard"]) for row in report["language_matrix"]}
    assert corpus.parent.name not in (out / "report.html").read_text() + (out / "report.json").read_text()


def test_each_clip_has_sound_and_none_is_of_unlicensed_audio(corpus_audit):
    report, out = corpus_audit
    assert (out / "report.html").read_text().count("<audio") == len(report["clips"])
    assert {"worst", "mismatch", "duplicate", "uncaptioned_speech"} <= {clip["group"] for clip in report["clips"]}
    assert "beans" not in {clip["recording_id"] for clip in report["clips"]}
    (wrong,) = (clip for clip in report["clips"] if clip["group"] == "mismatch")
    assert "subscribe" in wrong["caption"] and wrong["heard"] and 9 < wrong["start"] < 10


def test_the_input_gives_the_same_report_beside_another_recipe_and_a_gate_fails(
    corpus_audit, sample, corpus, tmp_path, run
):
    (tmp_path / "strict.toml").write_text("[filter]\nmin_score = 0.9999")
    options = [
        "--out",
        tmp_path / "audit",
        "--evidence",
        corpus / "evidence",
        "--against-recipe",
        tmp_path / "strict.toml",
    ]
    code, output, errors = run(
        "audit", sample, *options, "--workers", 2, "--fail-under", "99%", "--fail-under", "kept=0.1"
    )
    assert (code, errors.splitlines()[-1]) == (3, "owsmith: 96.97% of the checked lines are right, under 99.00%.")
    report = json.loads((tmp_path / "audit/report.json").read_bytes())
    assert (
        report | {"input": ["corpus"], "recipe": "its own", "against": None, "differing_settings": {}}
        == corpus_audit[0]
    )
    assert report["against"]["kept_hours"] < report["kept_hours"] and "Against that" in output
    assert "Side by side" in (tmp_path / "audit/report.html").read_text()
    assert report["differing_settings"] == {"filter.min_score": ["0.0", "0.9999"]}


def test_a_moved_corpus_of_an_earlier_release_is_sampled_and_checked_against_a_test_set(corpus, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "deeper/copy")
    for table, first_new in (("recordings", "machine_made"), ("lines", "utterance_id")):
        content = pq.read_table(path := only_file(copy / "ledger" / table))
        pq.write_table(content.select(content.column_names[: content.column_names.index(first_new)]), path)
    (tmp_path / "test.txt").write_text("BY MORNING THE DOUGH WILL HAVE GROWN TO TWICE ITS SIZE")
    report = owsmith.audit(copy, tmp_path / "audit", exclude=tmp_path / "test.txt", sample=5, workers=2)
    assert affected_by_finding(report)["test_overlap"] == ["bread"] and not report["thresholds"]
    assert report["bad_line_share_interval"] == [report["bad_line_share"]] * 2  # the sample is the whole
    assert (tmp_path / "audit/report.html").read_text().count("<audio") == sum(clip["kept"] for clip in report["clips"])


def test_a_sample_measures_only_its_own_recordings(sample, corpus, tmp_path):
    report = owsmith.audit(sample, tmp_path, evidence=corpus / "evidence", sample=0.02, seed=1, workers=2)
    assert len(rows(tmp_path / "ledger/recordings")) == report["recordings"] < report["sample"]["of_recordings"] == 7
    assert 0.02 <= report["hours"] < 0.032
    assert (
        f"sample of {60 * report['hours']:.1f} min in {report['recordings']} " in (tmp_path / "report.html").read_text()
    )
    assert report["kept_share_interval"][0] < report["kept_share"] < report["kept_share_interval"][1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sample", "0"], "above 0"),
        (["--fail-under", "most"], "cannot be read"),
        (["--against", "absent"], "does not exist"),
    ],
)
def test_a_mistake_gets_one_sentence_and_leaves_nothing_behind(corpus, tmp_path, run, arguments, message):
    assert message in run("audit", corpus, "--out", tmp_path / "audit", *arguments)[0]
    assert not list(tmp_path.iterdir())


def test_someone_elses_folder_is_left_as_it_is(corpus):
    with pytest.raises(owsmith.UserError, match="holds other files"):
        owsmith.audit(corpus, corpus)


def styled_lines(seed, style):
    return spoken([style(text) for text in made_up_text(seed, 12)])


def test_sources_whose_style_stands_apart_are_named(tmp_path):
    styles = {f"plain {number}": lambda text: f"{text.capitalize()}." for number in range(8)} | {
        "wsj": lambda text: f"{text[:17]} COMMA{text[17:]} PERIOD".upper(),
        "shouted": lambda text: f"{text.upper()}!",
        "mangled": lambda text: f"Caf\xc3\xa9 {text}.",
        "physics": lambda text: f"The period of {text}.",
        "thai": lambda text: "ภาษาไทย ไม่มีเครื่องหมาย",
    }
    report = audit_of(tmp_path, [selected(tmp_path, name, styled_lines(name, style)) for name, style in styles.items()])
    assert {row["channel_id"]: row["stands_apart"] for row in report["style_outliers"]} == {
        "wsj": ["all_capitals", "no_punctuation", "spoken_punctuation"], "shouted": ["all_capitals"],
        "mangled": ["stray_characters"],
    }  # fmt: skip
    assert tomllib.loads(report["findings"][0]["recipe"]) == {"sources": {"drop": ["wsj"]}}
    assert [row["name"] for row in report["hours_by"]["script"]] == ["Latin", "Thai"]


def test_sources_are_ranked_by_error_and_size_and_doubt_is_not_counted_as_bad(tmp_path):
    def recording(name, count, bad, nats=60.0):
        cost, scores = records.PathCost(1, nats, (nats,), (0, 0)), records.LineScores(4.0, nats / 8, by_word=(nats,))
        lines = spoken(made_up_text(name, count))
        wrong = [
            replace(line, alignment=replace(line.alignment, path_cost=cost), whisper_scores=scores) for line in lines
        ]
        return selected(tmp_path, name, wrong[:bad] + lines[bad:])

    recordings = [
        recording("small", 4, 2),
        recording("large", 40, 8),
        recording("clean", 80, 0),
        recording("near", 20, 5, 23.0),
    ]
    report = audit_of(tmp_path, recordings)
    assert [row["channel_id"] for row in report["sources"]] == ["large", "small", "clean", "near"]
    assert (report["bad_lines"], report["doubtful_lines"], affected_by_finding(report)["doubtful_lines"]) == (
        10,
        5,
        ["near"],
    )


def test_offset_is_told_from_drift_and_a_split_leak_from_a_duplicate(tmp_path):
    def retimed(name, move):
        lines = spoken(made_up_text(name, 30))
        return selected(tmp_path, name, [replace(line, cue=move and Span(*map(move, line.cue))) for line in lines])

    recordings = [
        retimed("late", lambda time: time + 4),
        retimed("fast", lambda time: time * 0.96),
        retimed("bare", None),
    ]
    for name, splits in (("copy", {}), ("leak", {"late": "test"})):
        copy = retimed(name, float).dropping(dict.fromkeys(range(30), owsmith.Reason.DUPLICATE))
        recordings.append(replace(copy, duplicate_of=dict.fromkeys(range(30), "late"), duplicate_splits=splits))
    affected = affected_by_finding(audit_of(tmp_path, recordings))
    kinds = ("shifted_captions", "drifting_captions", "untimed_captions", "split_leaks")
    assert [affected[kind] for kind in kinds] == [["late"], ["fast"], ["bare"], ["leak"]]


def test_the_word_diff_compares_spoken_forms():
    caption, hypothesis = word_diff("Mr. Lee paid 42 dollars, twice.", "mister lee paid forty two pounds", "eng")
    assert caption == [("Mr. Lee paid 42 ", False), ("dollars, twice.", True)]
    assert hypothesis == [("mister lee paid forty two ", False), ("pounds ", True)]


@pytest.mark.parametrize("size", [15, 300])
def test_intervals_hold_the_truth_even_where_few_recordings_have_most_faults(size):
    rng = np.random.default_rng(0)
    lines = rng.integers(10, 200, 3000).astype(float)
    bad = rng.binomial(lines.astype(int), rng.choice([0.01, 0.15, 1.0], 3000, p=[0.75, 0.2, 0.05])).astype(float)
    draws = (rng.choice(3000, size, replace=False) for _ in range(400))
    low, high = np.transpose(
        [sampling.confidence_interval(sampling.moments(bad[at], lines[at]), size / 3000) for at in draws]
    )
    assert np.mean((low <= bad.sum() / lines.sum()) & (bad.sum() / lines.sum() <= high)) >= 0.92
    assert np.median(high - low) < 1.4 / np.sqrt(size)
