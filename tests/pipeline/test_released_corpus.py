"""A crawl, a corpus and a list of takedowns that the released commit 73434b6 wrote. See released/make_corpus.py."""

import gzip
import json
import shutil
import tarfile
from contextlib import closing

import pytest
from crawls import address, crawl, fetched, outcomes
from stand_ins import windows
from support import TESTS, ledger, rows, sample_file
from youtube import video_id

import owsmith
from owsmith.pipeline.evidence import has_only_older_evidence
from owsmith.pipeline.review.folder import ReviewedFolder
from owsmith.pipeline.review.ledger import Query
from owsmith.pipeline.review.session import Session

NEW_COLUMNS = ("words", "label_error", "sung", "level", "bandwidth", "clipping")


@pytest.fixture
def released(tmp_path):
    with tarfile.open(TESTS / "released/corpus.tar.gz") as archive:
        archive.extractall(tmp_path / "data", filter="data")
    return tmp_path / "data/raw", tmp_path / "data/corpus"


def test_the_released_corpus_can_be_reviewed(released):
    with closing(Session(ReviewedFolder.at(str(released[1]), []))) as session:
        (line, *_) = session.page("lines", Query(search="dough", reason="kept"))["rows"]
        shown = session.recording(line["recording_id"])["lines"][line["line"]]
        assert "".join(word["text"] for word in shown["words"]) == line["text"] and "drop" in shown["actions"]
        assert session.audio(line["recording_id"]).is_file() and session.spot_check()["lines"]


def test_the_released_corpus_opens_and_is_continued_with_part_of_its_input(released, sample, site, tmp_path, capsys):
    raw, corpus = released
    manifest, before = owsmith.read_manifest(corpus), windows(corpus)
    assert (manifest.format_version, manifest.windows, len(before), owsmith.verify(corpus)) == (1, 3, 3, {})
    assert owsmith.audit(corpus, tmp_path / "audit", workers=2)["kept_share"] == pytest.approx(
        43.35 / 105.814, abs=0.01
    )

    crawl([address(name) for name in ("bread", "tides", "bicycle")], raw)
    assert fetched(raw) == {"bicycle"} and outcomes(raw)["tides"] == "refused taken_down"
    shutil.copy(sample_file(sample, "stars", "webm"), next(raw.glob("*/stars*")) / f"{video_id('stars')}.webm")
    for suffix in ("webm", "vtt"):
        shutil.copy(sample_file(sample, "tides", suffix), raw / f"reupload.{suffix}")

    changes = owsmith.build(raw.parent, corpus, workers=2, progress=True).changes
    assert "each recording is measured again" in capsys.readouterr().err
    assert [changes[name].recordings for name in ("added", "carried over", "removed")] == [1, 1, 0]
    after = windows(corpus)
    # Opus gives other bytes each time. The excluded sentence stays out, though the test set was never recorded.
    measured_again = dict.fromkeys(
        ("audio", *NEW_COLUMNS, "score", "segments")
    )  # the last two vary with the CPU's precision
    for name, window in before.items():
        assert after[name] | measured_again == window | measured_again
        assert after[name]["score"] >= window["score"] - 0.05  # it was 1 - character error, and is now a probability
        for new, old in zip(after[name]["segments"], window["segments"], strict=True):
            assert new == pytest.approx(old | {"speaker": None}, abs=0.05)
    assert all(
        after[name]
        == window | dict.fromkeys(NEW_COLUMNS) | {"segments": [it | {"speaker": None} for it in window["segments"]]}
        for name, window in before.items()
        if name.startswith("bread")
    )
    assert {name.rstrip("_"): row["reason"] for name, row in ledger(corpus).items()} == {
        "bread": None, "again": "duplicate", "stars": None, "tides": "taken_down", "bicycle": None,
        "raw/reupload": "taken_down",
    }  # fmt: skip
    assert owsmith.read_manifest(corpus).formats == ["parquet", "shar"] and owsmith.verify(corpus) == {}


def test_a_takedown_from_the_released_corpus_lists_the_audio_too(released):
    raw, corpus = released
    report = owsmith.takedown([corpus, raw], videos=video_id("bread"), workers=2)
    assert report.removed[str(corpus)] == [video_id("again"), video_id("bread")]
    assert [window["recording_id"] for window in windows(corpus).values()] == [video_id("stars")]
    listed = [(row["kind"], row["id"].rstrip("_")) for row in rows(raw)]
    assert listed == [("video", "bread"), ("video", "tides"), ("audio", "bread")] and owsmith.verify(corpus) == {}


def test_a_takedown_leaves_only_the_version_number_in_older_evidence(released):
    _, corpus = released
    paths = sorted(corpus.glob("evidence/*/*"))

    def read_files():
        return [json.loads(gzip.decompress(path.read_bytes())) for path in paths]

    assert [evidence["version"] for evidence in read_files()] == [5, 5, 5]
    assert all(evidence["lines"][0]["text"] for evidence in read_files())
    assert has_only_older_evidence(str(corpus / "evidence"))

    owsmith.takedown(corpus, videos=video_id("bread"), workers=1)
    assert sorted(corpus.glob("evidence/*/*")) == paths
    assert read_files() == 3 * [{"version": 5}]
    assert has_only_older_evidence(str(corpus / "evidence"))
