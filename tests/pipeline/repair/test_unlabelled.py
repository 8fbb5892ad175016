"""Speech without a usable caption, in whole builds with the real models."""

import json
import shutil

import datasets
import numpy as np
import pytest
from support import dropped, ledger, load_audio, rows, sample_file, save_audio

import owsmith
from owsmith.models.audio_source import InMemoryAudio
from owsmith.pipeline.fingerprints.audio import fingerprint_audio
from owsmith.pipeline.fingerprints.audio_match import LANDMARK_DTYPE, LandmarkIndex, lines_with_matching_audio
from owsmith.schemas.recording import Span


@pytest.fixture(scope="module")
def built(sample, recipe, tmp_path_factory):
    work = tmp_path_factory.mktemp("unlabelled")
    (raw := work / "raw").mkdir()
    audio = {name: load_audio(sample_file(sample, name, "webm")) for name in ("tides", "bicycle", "beans", "stars")}
    audio |= {
        "copy": np.pad(audio["bicycle"][:240_000], (12_345, 0)),
        "mute": audio["beans"],
        "barred": audio["stars"][:99_000],
    }
    # Played backwards, speech is in no language that the aligner knows, and it hears other nonsense in each copy.
    audio["alien"] = load_audio(sample_file(sample, "bread", "webm"))[::-1].copy()
    save_audio(raw / "echo.m4a", np.pad(audio["alien"][:-48_000], (2345, 0)) / 2, "aac", 44_100)
    audio["quiet"] = np.zeros(48_000)
    for name, samples in audio.items():
        save_audio(raw / f"{name}.wav", samples)
    for name in ("tides", "beans"):
        shutil.copy(sample_file(sample, name, "vtt"), raw / f"{name}.en.vtt")
    (raw / "barred.info.json").write_text(json.dumps({"id": "barred", "license": "Standard YouTube License"}))
    (work / "test.txt").write_text("On a clear night you can see a few thousand stars.\n")
    options = {"recipe": recipe.changed(splits={"dev": 0, "test": 0}), "evidence": work / "evidence", "workers": 2}
    owsmith.build(raw, work / "plain", exclude=work / "test.txt", **options)
    formats = ["parquet", "shar", "espnet", "nemo"]
    owsmith.build(raw, work / "both", exclude=work / "test.txt", unlabelled=True, formats=formats, **options)
    return work


@pytest.mark.slow
def test_it_lies_apart_with_its_language_and_changes_no_labelled_row(built):
    assert rows(built / "both/data/train") == rows(built / "plain/data")
    found = rows(built / "both/data/unlabelled")
    english = [row for row in found if row["recording_id"] != "alien"]
    assert {(row["task"], row["text"], row["language"], row["label_source"]) for row in english} == {
        ("unlabelled", "", "eng", "none")
    }
    assert [round(row["start"]) for row in found if row["recording_id"] == "tides"] == pytest.approx([9, 26], abs=1)
    assert len((built / "both/nemo/unlabelled.jsonl").read_text().splitlines()) == len(found)
    assert not (built / "both/espnet/unlabelled").exists() and not owsmith.verify(built / "both")
    assert len(datasets.load_dataset(str(built / "both"), "unlabelled", cache_dir=built / "cache")["train"]) == len(
        found
    )


@pytest.mark.slow
def test_it_is_licensed_and_free_of_copies_and_test_sentences(built):
    found = ledger(built / "both")
    reasons = {name: row["reason"] for name, row in found.items() if row["reason"]}
    assert reasons == {
        "copy": "duplicate",
        "echo": "duplicate",
        "mute": "duplicate",
        "barred": "unlicensed",
        "quiet": "no_captions",
    }
    assert found["bicycle"]["kept_seconds"] > 0.9 * found["bicycle"]["duration"]
    assert dropped(found["stars"])["excluded"] > 2 and found["stars"]["kept_seconds"] > 5


def test_marks_find_a_shifted_excerpt_and_a_repeat_and_nothing_else(sample):
    def marks(*pieces):
        return fingerprint_audio(InMemoryAudio(np.concatenate(pieces)))

    def copied(own, other):
        lines = {number: Span(5 * number, 5 * number + 5) for number in range(15)}
        return lines_with_matching_audio(
            own, lines, LandmarkIndex.from_fingerprints([other]), earlier_only=own is other
        )

    bread, tides = (load_audio(sample_file(sample, name, "webm"))[:400_000] for name in ("bread", "tides"))
    mixed = marks(tides, np.zeros(560_033, np.float32), bread[:240_000] / 3)  # the excerpt opens the second minute
    assert copied(mixed, marks(bread)) == {12, 13, 14}
    assert not copied(mixed, mixed) and not copied(marks(bread), marks(tides))
    assert copied(twice := marks(bread[:160_000], tides, bread[:160_000]), twice) == {7, 8}


def test_the_line_after_a_shared_intro_is_no_copy_for_its_first_mark_alone():
    own, other = np.zeros((2, 14), LANDMARK_DTYPE)
    own["centiseconds"] = other["centiseconds"] = 100 * np.arange(14) + 50
    own["bits"], other["bits"] = np.random.default_rng(0).integers(0, 2**49, (2, 14))
    other["bits"][:9] = own["bits"][:9]  # the intro has eight marks, and the ninth reaches back into it
    for end in (10, 11):
        lines = {0: Span(0, 4), 1: Span(4, 8), 2: Span(8, end)}
        assert lines_with_matching_audio(own.tobytes(), lines, LandmarkIndex.from_fingerprints([other.tobytes()])) == {
            0,
            1,
        }


@pytest.mark.slow
def test_every_second_is_counted_once_and_an_audit_takes_none_for_a_caption(built):
    manifest, plain = owsmith.read_manifest(built / "both"), ledger(built / "plain")
    assert manifest.seconds["kept"] == pytest.approx(sum(row["duration"] for row in rows(built / "both/data")))
    assert sum(each["unlabelled"] for each in manifest.kept.values()) == pytest.approx(
        manifest.seconds["kept"] - manifest.kept["eng"]["train"]
    )
    durations = {name: row["duration"] for name, row in ledger(built / "both").items()}
    assert durations == pytest.approx({name: row["duration"] for name, row in plain.items()}, abs=0.1)
    before, after = (owsmith.audit(built / name, built / f"audit-{name}", workers=2) for name in ("plain", "both"))
    assert (before["bad_lines"], before["bad_line_share"]) == (after["bad_lines"], after["bad_line_share"])


@pytest.mark.slow
def test_a_takedown_reaches_it(built, tmp_path):
    corpus = shutil.copytree(built / "both", tmp_path / "corpus")
    owsmith.takedown(corpus, videos=["bicycle", "tides", "alien"], workers=2)
    assert {row["recording_id"] for row in rows(corpus / "data/unlabelled")} == {"stars"}
    assert ledger(corpus)["copy"]["reason"] == ledger(corpus)["echo"]["reason"] == "taken_down"
    assert not owsmith.verify(corpus)

    # The rest is carried over as it is, and a copy that comes later, with no words to be known by, stays out.
    before = rows(corpus / "data")
    (later := tmp_path / "later").mkdir()
    save_audio(later / "again.m4a", np.pad(load_audio(built / "raw/alien.wav")[32_000:], (777, 0)), "aac", 48_000)
    owsmith.build(later, corpus, workers=2)
    assert rows(corpus / "data") == before and ledger(corpus)["again"]["reason"] == "taken_down"
