"""Test that `evaluate` and `train` read other datasets as they are."""

import io
import json
import subprocess
import sys

import jiwer
import layouts
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import lines, write
from stand_ins import Talk
from tones import flat_weights, saved_model, tone_row, write_rows

import owsmith
from owsmith.io.progress import Progress
from owsmith.language.normalise import normalised_words
from owsmith.schemas.training import RowFilter
from owsmith.trainer.data.datasets import Dataset, open_inputs
from owsmith.trainer.data.index import build_index
from owsmith.trainer.data.packed_dataset import PackedDataset
from owsmith.trainer.evaluation import inputs

WRONG = "Please remember to subscribe and to ring the little bell."
LAYOUTS = ["nemo", "kaldi", "hugging_face", "librispeech", "lhotse_pair", "lhotse_trimmed", "yodas1", "yodas2"]


def items_of(path, split=None, limit=None):
    return [item for _, item in inputs.TestSet.open(open_inputs(path), split, (), limit).read()]


def packed_windows(path, cache, split="train"):
    corpus = PackedDataset(Dataset.open(str(path)), str(cache), Progress(True))
    return list(build_index([corpus], split, RowFilter()).iter_windows())


def samples_of(window):
    return soundfile.read(io.BytesIO(window["audio"]["bytes"]), dtype="int16")[0]


@pytest.mark.model_free
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_own_utterances_whole(layout, tmp_path):
    getattr(layouts, layout)(tmp_path / "raw")
    said, items = layouts.speech()[1], items_of(tmp_path / "raw")
    transcripts = sorted((item for item in items if item.row["task"] == "asr"), key=lambda item: len(item.samples))
    for item, expected in zip(transcripts, sorted(said, key=lambda each: len(each.samples)), strict=True):
        assert normalised_words(item.row["text"], "eng") == normalised_words(expected.text, "eng")
        assert item.row["language"] == "eng"
        assert item.samples == pytest.approx(expected.samples, abs=1e-3)
    windows = packed_windows(tmp_path / "raw", tmp_path / "cache")
    assert sum(len(window["segments"]) for window in windows) == len(items)


def test_wrong_labels_and_long_recordings_are_scored_and_the_wer_is_jiwers(tmp_path, run):
    audio, said = layouts.speech()
    clips = [(each.text, each.samples) for each in said[:2]]
    clips += [(WRONG, said[2].samples), (" ".join(each.text for each in said * 2), np.tile(audio, 2))]
    rows = [
        {"audio_filepath": write(tmp_path / f"{n}.wav", clip).name, "text": text}
        for n, (text, clip) in enumerate(clips)
    ]
    manifest = write(tmp_path / "test.jsonl", lines([*rows, {"audio_filepath": "gone.wav", "text": "Gone"}, "{broken"]))
    report = json.loads(run("evaluate", "openai/whisper-tiny", manifest, "--json")[1])
    utterances = report["utterances"]
    assert [each["reference"] for each in utterances] == [text for text, _ in clips]
    assert report["left_out"] == {"bad audio": 1, "bad_metadata": 1}
    texts = [
        [" ".join(normalised_words(each[key], "eng")) for each in utterances] for key in ("reference", "hypothesis")
    ]
    theirs = jiwer.process_words(*texts)
    assert report["wer"] == pytest.approx(theirs.wer, abs=1e-6)
    for kind in ("substitutions", "deletions", "insertions"):
        assert sum(each[kind] for each in utterances) == getattr(theirs, kind)
    assert utterances[2]["errors"] >= 9
    assert utterances[3]["duration"] > 30 and utterances[3]["errors"] < 0.15 * utterances[3]["words"]


@pytest.mark.model_free
@given(st.lists(st.integers(800, 30 * 16_000), min_size=1, max_size=8))
@settings(max_examples=10)
def test_packing_keeps_every_sample_and_times_each_utterance(tmp_path_factory, lengths):
    folder = tmp_path_factory.mktemp("clips")
    clips = [np.full(length, number + 1, np.int16) for number, length in enumerate(lengths)]
    rows = [
        {"audio_filepath": write(folder / f"{number}.wav", clip).name, "text": str(number), "lang": "en"}
        for number, clip in enumerate(clips)
    ]
    windows = packed_windows(write(folder / "rows.jsonl", lines(rows)), folder / "cache")
    assert np.array_equal(np.concatenate([*map(samples_of, windows)]), np.concatenate(clips))
    for window in windows:
        assert window["duration"] <= 30
        for segment in window["segments"]:
            inside = samples_of(window)[round(segment["start"] * 16_000) + 16 : round(segment["end"] * 16_000) - 16]
            assert set(inside) == {int(segment["text"]) + 1}


@pytest.mark.model_free
def test_captions_are_one_reference_to_evaluate_and_windows_to_train_on(tmp_path, capsys):
    talk = Talk(1, lines=10)
    talk.save(tmp_path / "raw/long.wav")
    talk.save(tmp_path / "raw/test/held.wav")
    talk.save(tmp_path / "raw/untimed.wav", language=None).with_suffix(".en.txt").write_text("One long text.")
    assert [item.row["id"] for item in items_of(tmp_path / "raw")] == ["test/held"]
    long, _ = items_of(tmp_path / "raw", "train")
    assert long.row["duration"] > 40 and long.row["text"].lower() == ". ".join(talk.text) + "."
    windows = packed_windows(tmp_path / "raw", tmp_path / "cache")
    assert [len(window["segments"]) for window in windows] == [7, 3]
    assert windows[1]["prev_text"] == windows[0]["text"]
    assert "left out: over 30 s" in capsys.readouterr().err
    Talk(2).save(tmp_path / "short/a.wav", language=None).with_suffix(".en.txt").write_text("One line.\n\nAnother.")
    (window,) = packed_windows(tmp_path / "short", tmp_path / "cache")
    assert [segment["text"] for segment in window["segments"]] == ["One line. Another."]


@pytest.mark.model_free
def test_an_untagged_text_gets_its_own_language_only_if_that_is_sure(tmp_path):
    texts = [*layouts.GERMAN, "OK", "On a clear night you can see that there are a few thousand stars in the sky."]
    rows = [{"audio_filepath": f"{number}.wav", "text": text} for number, text in enumerate(texts)]
    files = Dataset.open(str(write(tmp_path / "rows.jsonl", lines(rows)))).files
    assert [file.recording.language for file in files] == ["deu"] * 6 + ["eng"]


@pytest.mark.model_free
def test_a_table_with_other_headings_is_read_once_they_are_named(tmp_path, run):
    write(tmp_path / "a.wav", layouts.speech()[1][0].samples)
    table, model = (
        write(tmp_path / "table.csv", "Aufnahme,Wortlaut\na.wav,good bread\n"),
        saved_model(tmp_path / "base"),
    )
    named = "--column", "audio=Aufnahme", "--column", "text=Wortlaut", "--json"
    assert json.loads(run("evaluate", model, table, *named)[1])["utterances"][0]["reference"] == "good bread"
    trained = run("train", table, "--model", model, "--out", tmp_path / "run", "--steps=1", *named)
    assert json.loads(trained[1])["audio_seconds"] > 0
    assert "bad columns.sound" in run("evaluate", model, table, "--column", "sound=Aufnahme")[0]
    assert "a field and its heading" in run("evaluate", model, table, "--column", "Aufnahme")[0]


@pytest.mark.model_free
def test_a_run_on_a_manifest_is_extended_leaves_no_copy_of_it_and_needs_no_beam(tmp_path):
    layouts.nemo(raw := tmp_path / "raw")
    options = {"batch_size": 1, "warmup_steps": 1, "learning_rate": 1e-3, "decay": "none"}
    model = str(saved_model(tmp_path / "base"))
    script = f"""import sys, owsmith
owsmith.train({str(raw)!r}, {model!r}, {str(tmp_path / "whole")!r}, steps=2, **{options})
owsmith.evaluate({model!r}, {str(raw)!r}, limit=1)
assert not {{"apache_beam", "yt_dlp"}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], check=True)
    for steps in (1, 2):
        owsmith.train(raw, model, tmp_path / "extended", steps=steps, **options)
        assert not list((tmp_path / "extended").rglob("*.parquet"))
    assert flat_weights(tmp_path / "extended").equal(flat_weights(tmp_path / "whole"))


@pytest.mark.model_free
def test_an_input_without_labels_is_refused_with_the_cause(tmp_path):
    Talk(1).save(tmp_path / "raw/bare.wav", language=None)
    with pytest.raises(owsmith.UserError, match=r"no audio with text \(no caption file"):
        owsmith.evaluate("unused", tmp_path / "raw")
    manifest = write(tmp_path / "rows.jsonl", lines([{"audio_filepath": "gone.wav", "text": "Hello"}]))
    with pytest.raises(owsmith.UserError, match="can be trained on: bad audio"):
        owsmith.train(manifest, "owsm-tiny", tmp_path / "run")


@pytest.mark.model_free
def test_shards_beside_a_damaged_manifest_are_refused(tmp_path):
    write_rows(tmp_path, [tone_row(0)])
    assert open_inputs(tmp_path)[0].shards()
    (tmp_path / "manifest.json").write_text('{"format_ver')
    with pytest.raises(owsmith.UserError, match="not a finished corpus"):
        open_inputs(tmp_path)
