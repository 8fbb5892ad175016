"""The corpus built from the demo's sample, with the real models."""

import hashlib
import io
import json
import shutil

import datasets
import lhotse
import numpy as np
import pytest
import soundfile
from support import dropped, ledger, load_audio, rows, sample_file

import owsmith
from owsmith import Reason, UserError
from owsmith.pipeline.corpus.card import dataset_card
from owsmith.pipeline.corpus.folder import CorpusFolder
from owsmith.pipeline.corpus.manifest import BuildSettings, Totals, make_manifest


def texts(corpus, recording_id):
    return [row["text"] for row in rows(corpus / "data") if row["recording_id"] == recording_id]


def test_each_planted_fault_is_found(corpus):
    recordings = ledger(corpus)
    assert {name: row["reason"] for name, row in recordings.items() if row["reason"]} == {
        "beans": "unlicensed", "river": "corrupt_audio", "bread-again": "duplicate",
    }  # fmt: skip
    assert 2 < dropped(recordings["tides"])["mismatch"] < 6
    assert 2 < dropped(recordings["tides"])["uncaptioned_speech"] < 6
    assert [(text.split()[0], text.split()[-1]) for text in texts(corpus, "tides")] == [
        ("Twice", "it."), ("Fishermen", "creatures."), ("Always", "expect."),
    ]  # fmt: skip
    assert (recordings["stars"]["language_tagged"], recordings["stars"]["language"]) == ("deu", "eng")


def test_labels_are_clean_and_as_written(corpus):
    assert texts(corpus, "bicycle") == [
        "Today we are going to mend a flat tire. First turn the bicycle over and take off the wheel. "
        "Pull out the tube and pump in a little air. Hold it under water and look for the bubbles. "
        "Dry the spot, then press the patch down firmly. The whole repair costs about $3 and takes 10 minutes."
    ]
    assert {row["prev_text"] for row in rows(corpus / "data") if row["recording_id"] == "tides"} == {None}


def test_segments_are_where_the_speech_is_even_if_the_captions_are_late(corpus, sample):
    for name, suffix, late in (("bicycle", "srt", 7.0), ("bread", "vtt", 0.0)):
        cues = owsmith.read_captions(sample_file(sample, name, suffix)).cues
        windows = [row for row in rows(corpus / "data") if row["recording_id"] == name]
        found = [
            (row["start"] + part["start"], row["start"] + part["end"]) for row in windows for part in row["segments"]
        ]
        assert np.abs(np.array(found) + late - [cue.span for cue in cues]).max() < 0.4


def test_the_ledger_adds_up_to_the_input(corpus, sample):
    windows, recordings = rows(corpus / "data"), ledger(corpus)
    assert set(recordings) == {json.loads(file.read_text())["id"] for file in sample.glob("*.info.json")}
    for name, row in recordings.items():
        assert row["kept_seconds"] + sum(dropped(row).values()) == pytest.approx(row["duration"])
        assert row["kept_seconds"] == pytest.approx(
            sum(each["duration"] for each in windows if each["recording_id"] == name)
        )
        assert set(dropped(row)) <= set(Reason)
        if name != "river":
            assert row["duration"] == pytest.approx(
                len(load_audio(sample_file(sample, name, "webm"))) / 16_000, abs=0.05
            )
    assert owsmith.read_manifest(corpus).input_seconds == pytest.approx(
        sum(row["duration"] for row in recordings.values())
    )
    lines = rows(corpus / "ledger/lines")
    assert all((line["reason"] is None) == (line["window_id"] is not None) for line in lines)
    assert {line["window_id"] for line in lines} == {None, *(row["id"] for row in windows)}


def test_the_audio_is_the_sources_at_the_stated_times(corpus, sample):
    for row in rows(corpus / "data"):
        clip, rate = soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")
        source = load_audio(sample_file(sample, row["recording_id"], "webm"))
        assert (rate, len(clip)) == (16_000, round(row["duration"] * rate))
        assert np.array_equal(clip, source[round(row["start"] * rate) :][: len(clip)])
        assert (row["license"], row["source_url"]) == ("CC-BY", f"https://example.com/{row['recording_id']}")


def test_lhotse_reads_the_same_windows(corpus):
    windows = {row["id"]: row for row in rows(corpus / "data")}
    cuts = list(lhotse.CutSet.from_shar(in_dir=corpus / "shar"))
    assert sorted(cut.id for cut in cuts) == sorted(windows)
    for cut in cuts:
        lhotse.validate(cut, read_data=True)
        assert (cut.supervisions[0].text, cut.segments) == (windows[cut.id]["text"], windows[cut.id]["segments"])
        assert np.array_equal(cut.load_audio()[0], soundfile.read(io.BytesIO(windows[cut.id]["audio"]["bytes"]))[0])
    fields = {name: sorted(corpus.glob(f"shar/{name}.dev.*")) for name in ("cuts", "recording")}
    assert [cut.id for cut in lhotse.CutSet.from_shar(fields)] == [row["id"] for row in rows(corpus / "data/dev")]


def test_windows_and_lhotses_alignment_have_the_words_as_written_with_their_times(corpus):
    windows = {row["id"]: row for row in rows(corpus / "data")}
    for cut in lhotse.CutSet.from_shar(in_dir=corpus / "shar"):
        row, alignment = windows[cut.id], cut.supervisions[0].alignment
        if row["task"] != "asr":
            assert row["words"] is None and not alignment
            continue
        assert " ".join(word["text"] for word in row["words"]) == row["text"]
        times = [word[edge] for word in row["words"] for edge in ("start", "end")]
        assert times == sorted(times) and times[0] >= 0 and times[-1] <= row["duration"]
        items = [{"text": item.symbol, "start": item.start, "end": round(item.end, 3)} for item in alignment["word"]]
        assert items == row["words"]


def test_datasets_reads_each_split(corpus, tmp_path):
    for name in (None, "eng"):
        loaded = datasets.load_dataset(str(corpus), name, cache_dir=tmp_path)
        assert list(loaded) == ["train", "dev", "test"]
        for split, part in loaded.items():
            assert part.features["audio"] == datasets.Audio(sampling_rate=16_000)
            assert list(part.cast_column("audio", datasets.Audio(decode=False))) == rows(corpus / "data" / split)


def test_the_manifest_lists_each_file_with_its_checksum(corpus):
    found = {file for folder in ("data", "shar", "ledger") for file in (corpus / folder).rglob("*") if file.is_file()}
    found |= {corpus / "attribution.csv", corpus / "splits.parquet"}
    assert {corpus / file.path: file.sha256 for file in owsmith.read_manifest(corpus).files} == {
        file: hashlib.sha256(file.read_bytes()).hexdigest() for file in found
    }
    assert owsmith.load_recipe(corpus / "recipe.toml") == owsmith.load_recipe()


def test_a_corpus_does_not_say_where_it_was_built(corpus):
    written = [rows(corpus / "ledger"), *((corpus / name).read_text() for name in ("README.md", "manifest.json"))]
    assert corpus.parent.name not in str(written)


def test_a_licence_stays_text_in_the_card(corpus):
    manifest = owsmith.read_manifest(corpus)
    manifest.licenses["<img src=x> | [a](b)\n# no"] = 1.0
    assert not any(mark in dataset_card(manifest) for mark in ("<img", "[a]", "\n# no"))


def test_a_corpus_of_a_later_format_is_neither_read_nor_overwritten(corpus, tmp_path):
    later = shutil.copytree(corpus, tmp_path / "later")
    (later / "manifest.json").write_text(json.dumps({"format_version": 99}))
    for action in (lambda: owsmith.read_manifest(later), CorpusFolder(str(later)).claim):
        with pytest.raises(UserError, match="later owsmith"):
            action()


def test_someone_elses_folder_is_left_as_it_is(sample, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/thesis.parquet").write_text("mine")
    for action in (lambda: owsmith.build(sample, tmp_path), lambda: owsmith.demo(tmp_path)):
        with pytest.raises(UserError, match="holds other files"):
            action()
    assert [file.name for file in tmp_path.rglob("*")] == ["data", "thesis.parquet"]


def test_a_new_build_removes_only_its_own_old_files(corpus, tmp_path, recipe):
    copy = shutil.copytree(corpus, tmp_path / "copy")
    theirs = [copy / "notes.txt", copy / "data/train/eng/part-000099.parquet", tmp_path / "outside.txt"]
    for file in theirs:
        file.write_text("mine")
    with (copy / ".owsmith/files.txt").open("a") as record:
        record.write("\n../outside.txt")
    (folder := CorpusFolder(str(copy))).claim()
    folder.publish(make_manifest([], Totals(), BuildSettings(recipe, ["parquet"])), recipe)
    assert [file.read_text() for file in theirs] == ["mine"] * 3
    assert list(copy.rglob("*.parquet")) == [theirs[1]]
    assert not (copy / "shar").exists()
