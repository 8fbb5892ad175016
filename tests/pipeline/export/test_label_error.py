"""Test that the estimated label error reaches the manifest, the card and the audit, and follows the corpus."""

import pytest
from stand_ins import Talk
from support import rows

import owsmith

pytestmark = pytest.mark.model_free


def mean_error(corpus):
    lines = [line for line in rows(corpus / "ledger/lines") if line["window_id"]]
    seconds = [line["end"] - line["start"] for line in lines]
    return pytest.approx(
        sum(line["label_error"] * it for line, it in zip(lines, seconds, strict=True)) / sum(seconds), abs=2e-6
    )


@pytest.fixture
def built(tmp_path, measured):
    for seed in range(4):
        Talk(seed, lines=8).save(tmp_path / f"raw/{seed}.wav", id=f"talk{seed}")
    return tmp_path / "corpus", owsmith.build(tmp_path / "raw", tmp_path / "corpus")


def test_the_manifest_the_card_and_the_audit_agree_with_the_ledger(built, tmp_path):
    corpus, manifest = built
    low, high = manifest.estimated_label_error_interval
    assert low <= manifest.estimated_label_error == mean_error(corpus) and manifest.estimated_label_error < high
    assert manifest.label_error_by_language["eng"].estimate == manifest.estimated_label_error
    assert (
        f"An estimated {manifest.estimated_label_error:.2%} ({low:.2%} to {high:.2%})"
        in (corpus / "README.md").read_text()
    )
    report = owsmith.audit(corpus, tmp_path / "audit")
    assert (
        report["estimated_label_error"]
        == report["estimated_label_error_by_language"]["eng"]["estimate"]
        == mean_error(corpus)
    )
    assert "Estimated label error" in (tmp_path / "audit/report.html").read_text()


def test_the_estimate_follows_a_takedown_and_is_carried_over(built, tmp_path):
    corpus, manifest = built
    owsmith.takedown(corpus, videos=["talk0"])
    after = owsmith.read_manifest(corpus)
    assert after.label_error_by_language["eng"].wrong_seconds < manifest.label_error_by_language["eng"].wrong_seconds
    assert after.estimated_label_error == mean_error(corpus)
    (tmp_path / "empty").mkdir()
    assert owsmith.build(tmp_path / "empty", corpus).label_error_by_language == after.label_error_by_language


def test_a_target_is_met_and_remembered(built, tmp_path, run):
    corpus, manifest = built
    target = (manifest.estimated_label_error + 0.0005) / 2
    assert run("build", tmp_path / "raw", "--out", corpus, "--max-label-error", f"{100 * target}%")[0] == 0
    strict = owsmith.build(tmp_path / "raw", corpus)
    assert strict.estimated_label_error <= target and 0 < strict.seconds["kept"] < manifest.seconds["kept"]
    assert "max_label_error" in {line["rule"] for line in rows(corpus / "ledger/lines")}


@pytest.mark.parametrize("value", ["0.5", "2", "0", "low", "nan"])
def test_a_target_that_may_be_a_percentage_without_its_sign_is_refused(tmp_path, run, value):
    error, *_ = run("build", tmp_path, "--out", tmp_path / "corpus", "--max-label-error", value)
    assert 'such as 0.005 or "0.5%"' in error


@pytest.mark.parametrize("name", ["v_descriptions_de.vtt", "v.chapters.de.vtt"])
def test_a_track_of_descriptions_or_chapters_is_no_translation(tmp_path, measured, name):
    Talk(1).save(tmp_path / "raw/v.wav")
    Talk(2).save(tmp_path / "raw/w chapters.wav")
    for file in (name, "w chapters.de.vtt"):
        (tmp_path / "raw" / file).write_text(Talk(3).captions())
    owsmith.build(tmp_path / "raw", tmp_path / "corpus")
    assert {row["recording_id"] for row in rows(tmp_path / "corpus/data") if row["task"] == "st"} == {"w chapters"}
