"""Whole builds: resuming, other recipes, other runners and bad input."""

import io
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter

import apache_beam as beam
import lhotse
import numpy as np
import psutil
import pytest
import soundfile
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from support import WHISPER_TINY, dropped, ledger, load_audio, rows, sample_file, save_audio, save_silent_film

import owsmith
from owsmith.pipeline.ingest.discover import find_inputs
from owsmith.pipeline.ingest.media_recording import describe_recording
from owsmith.pipeline.measure.cache import EvidenceCache

COMMAND = [sys.executable, "-m", "owsmith"]


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def evidence_times(corpus):
    return {file.name: file.stat().st_mtime_ns for file in corpus.glob("evidence/*/*.gz") if file.stat().st_size}


@pytest.mark.slow
def test_a_killed_build_resumes_to_the_same_rows(sample, corpus, tmp_path):
    arguments = ["build", sample, "--out", tmp_path, "--workers", 1]
    driver = subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.DEVNULL)
    while len(evidence_times(tmp_path)) < 2 and driver.poll() is None:
        time.sleep(0.02)
    children = psutil.Process(driver.pid).children(recursive=True)
    driver.send_signal(signal.SIGKILL)
    assert driver.wait() == -signal.SIGKILL
    _, alive = psutil.wait_procs(children, timeout=5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert not (tmp_path / "manifest.json").exists()
    cut_short, *_ = tmp_path.glob("evidence/*/*.gz")
    cut_short.write_bytes(cut_short.read_bytes()[:-9])
    finished = {name: time for name, time in evidence_times(tmp_path).items() if name != cut_short.name}

    result = run(*arguments)
    assert result.returncode == 0, result.stderr
    assert finished and finished.items() <= evidence_times(tmp_path).items()
    assert [rows(tmp_path / part) for part in ("data", "ledger")] == [
        rows(corpus / part) for part in ("data", "ledger")
    ]
    assert "duplicate" in result.stdout and "real time" in result.stderr and "real time" not in result.stdout


@pytest.mark.slow
def test_new_thresholds_need_no_model(sample, corpus, tmp_path):
    copy, before = shutil.copytree(corpus, tmp_path / "corpus"), evidence_times(corpus)
    (tmp_path / "held.txt").write_text("THE WHOLE REPAIR COSTS ABOUT THREE DOLLARS AND TAKES TEN MINUTES")
    (tmp_path / "mine.toml").write_text(
        '[filter]\nmin_score = 0.9999\n[splits]\ndev = 0\ntest = 0\n[output]\naudio = "opus"\nshard_megabytes = 0.1'
    )
    no_models = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    options = ["--recipe", tmp_path / "mine.toml", "--exclude", tmp_path / "held.txt", "--format", "parquet,shar"]
    result = run("build", sample, "--out", copy, *options, env=no_models)
    assert result.returncode == 0, result.stderr
    assert evidence_times(copy) == before
    assert {"low_score", "excluded"} <= set(owsmith.read_manifest(copy).seconds)
    assert [folder.name for folder in (copy / "data").iterdir()] == ["train"]
    assert len(list(copy.glob("data/train/eng/*"))) > 1
    windows = rows(copy / "data")
    assert all(row["score"] >= 0.9999 and "repair" not in row["text"] for row in windows)
    assert soundfile.info(io.BytesIO(windows[0]["audio"]["bytes"])).subtype == "OPUS"
    cut = next(iter(lhotse.CutSet.from_shar(in_dir=copy / "shar")))
    assert cut.load_audio().shape == (1, round(windows[0]["duration"] * 16_000))

    result = run("build", sample, "--out", tmp_path / "new", env=no_models)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("owsmith: The model facebook/wav2vec2")
    assert "Traceback" not in result.stderr


def test_the_graph_gives_the_same_files_without_our_pool_and_with_tasks_run_twice(sample, corpus, tmp_path, recipe):
    runner, options = FnApiRunner(bundle_repeat=1), PipelineOptions([], direct_num_workers=1)
    with beam.Pipeline(runner, options) as pipeline:
        _ = (
            pipeline
            | owsmith.ListRecordings([sample, sample_file(sample, "bread", "webm")], recipe)
            | owsmith.Measure(recipe, corpus / "evidence")
            | owsmith.FilterLines(recipe)
            | owsmith.Deduplicate(recipe)
            | owsmith.AssignSplits(recipe)
            | owsmith.WriteCorpus(recipe, tmp_path, ["parquet", "shar"])
        )
    assert owsmith.read_manifest(tmp_path) == owsmith.read_manifest(corpus)


def test_nothing_branches_on_what_was_found_stored(tmp_path, recipe):
    """Spark works a lost result out again for each step that reads it, and by then more evidence is there."""
    pipeline, relabelling = beam.Pipeline(FnApiRunner()), recipe.changed(relabel={"model": WHISPER_TINY})
    measured = pipeline | beam.Create([]) | owsmith.Measure(recipe, tmp_path)
    _ = measured | owsmith.FilterLines(recipe) | owsmith.Relabel(relabelling, tmp_path)
    steps = [step for step in pipeline.to_runner_api().components.transforms.values() if not step.subtransforms]
    readers = Counter(name for step in steps if "Create/" not in step.unique_name for name in step.inputs.values())
    assert sum("Look up" in step.unique_name for step in steps) == 2
    # The listed recordings go both to the adaptation's sample and on to be measured, before anything is looked up.
    # The counts for calibration and for the target read selections after a checkpoint, which are the same either way.
    for step in steps:
        if step.unique_name.endswith(("By language", "Calibrate/Count", "Meet the target/Count")):
            assert readers.pop(*step.inputs.values()) == 2
    assert set(readers.values()) == {1}


def test_evidence_is_measured_again_only_when_its_inputs_change(sample, tmp_path, recipe):
    folder = shutil.copytree(sample, tmp_path / "moved")

    def key(raw=folder, settings=recipe):
        (group,) = find_inputs(str(sample_file(raw, "bread", "webm")))
        return EvidenceCache.in_folder(tmp_path, settings.measure).recording_path(
            describe_recording(group, ("CC-BY",), "")
        )

    assert key() == key(sample) == key(settings=recipe.changed(filter={"min_score": 0.5}))
    keys = {key(), key(settings=recipe.changed(measure={"precision": "bf16"}))}
    keys.add(key(settings=recipe.changed(measure={"second_witness": WHISPER_TINY})))
    sample_file(folder, "bread", "vtt").write_text("WEBVTT")
    keys.add(key())
    os.utime(media := sample_file(folder, "bread", "webm"), (0, 0))
    assert len(keys | {key()}) == 4
    media.write_bytes(media.read_bytes()[:-1] + b"!")
    os.utime(media, (0, 0))
    assert len(keys | {key()}) == 5


@pytest.mark.slow
def test_the_published_recipe(sample, tmp_path):
    owsmith.build(sample, tmp_path, recipe="owsm-v4")
    recordings, lines = ledger(tmp_path), rows(tmp_path / "ledger/lines")
    assert recordings["stars"]["reason"] == "wrong_language"
    assert "duplicate" not in owsmith.read_manifest(tmp_path).seconds
    assert next(line for line in lines if "subscribe" in line["text"])["reason"] == "low_score"
    assert dropped(recordings["tides"])["low_score"] > 20
    assert any("damp cloth" in row["text"] or "hollow sound" in row["text"] for row in rows(tmp_path / "data"))


@pytest.fixture(scope="module")
def plain(sample, tmp_path_factory):
    """A corpus from a folder with no metadata, where most of the files have something wrong."""
    raw = tmp_path_factory.mktemp("plain") / "mes vidéos [2026]"
    (raw / "déjà vu").mkdir(parents=True)
    bread, stars, tides = (load_audio(sample_file(sample, name, "webm")) for name in ("bread", "stars", "tides"))
    cues = {name: sample_file(sample, name, "vtt").read_text() for name in ("bread", "stars", "tides")}
    prose = " ".join(cue.text for cue in owsmith.read_captions(sample_file(sample, "stars", "vtt")).cues)

    noise = np.random.default_rng(0).normal(size=len(stars)) * stars.std() / 4
    save_audio(raw / "déjà vu/Étoiles 1.MP3", stars + noise, "mp3", 44_100, "stereo")
    (raw / "déjà vu/Étoiles 1.TXT").write_text(prose, encoding="utf-16")
    truncated = save_audio(raw / "truncated.flac", bread, "flac")
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size // 2])
    (raw / "truncated.vtt").write_text(cues["bread"])
    save_audio(raw / "uncaptioned.wav", stars).rename(raw / os.fsdecode(b"Latin-1 \xe9.wav"))
    (raw / "garbage.mp3").write_bytes(np.random.default_rng(0).bytes(5000))
    save_silent_film(raw / "film.mp4")
    save_audio(raw / "silence.wav", np.zeros(16_000 * 20))
    save_audio(raw / "instant.wav", stars[:100])
    (raw / "instant.txt").write_text("Oh")
    for name in ("garbage", "film", "silence"):
        (raw / f"{name}.vtt").write_text(cues["stars"])
    texts = {"empty.vtt": "", "malformed.json3": "{", "music.srt": "1\n00:00:00,000 --> 00:00:02,000\n[Music]"}
    texts |= {"book.txt": prose * 50, "other.vtt": cues["stars"]}
    texts["translated.txt"] = (
        "Zweimal am Tag steigt das Meer den Strand hinauf.\nDer Mond zieht am stärksten am Wasser."
    )
    for name, text in texts.items():
        (raw / name).write_text(text)
        save_audio((raw / name).with_suffix(".wav"), tides[: 16_000 * 8])
    owsmith.build(raw, raw / "corpus", license="cc by-sa 4.0")
    return raw / "corpus"


def test_each_bad_recording_goes_to_the_ledger_with_its_cause(plain):
    assert {name: row["reason"] for name, row in ledger(plain).items()} == {
        "déjà vu/Étoiles 1": None,
        "truncated": "truncated_audio",
        "Latin-1 \\udce9": "no_captions",
        "garbage": "corrupt_audio",
        "film": "no_audio",
        "silence": "not_spoken",
        "instant": "too_much_text",
        "empty": "empty_captions",
        "music": "empty_captions",
        "malformed": "malformed_captions",
        "book": "too_much_text",
        "other": "mismatch",
        "translated": "wrong_language",
    }


def test_what_is_left_of_a_truncated_file_is_used(plain):
    reasons = [line["reason"] for line in rows(plain / "ledger/lines") if line["recording_id"] == "truncated"]
    assert reasons[:3] == [None] * 3 and reasons[-3:] == ["past_end"] * 3


def test_noisy_audio_under_a_bare_paragraph_is_kept_and_its_language_found(plain):
    (row,) = (row for row in rows(plain / "data") if row["recording_id"] == "déjà vu/Étoiles 1")
    assert (row["language"], row["license"], row["channel_id"]) == ("eng", "CC-BY-SA-4.0", "déjà vu")
    assert row["text"].startswith("On a clear night") and row["text"].endswith("from the inside.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "does not exist"),
        (["."], "holds no audio"),
        (["{sample}", "--format", "csv"], "no format csv"),
        (["{sample}", "--recipe", "owsm"], "no recipe owsm"),
    ],
)
def test_a_mistake_gets_one_sentence_and_leaves_nothing_behind(sample, tmp_path, arguments, message):
    result = run("build", *(each.format(sample=sample) for each in arguments), "--out", "corpus", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "build", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--exclude" in result.stdout
    assert not any(f" {name}\n" in result.stderr for name in ("torch", "apache_beam", "numpy", "pyarrow"))


def test_every_public_name_resolves():
    assert {name for name in owsmith.__all__ if not callable(getattr(owsmith, name))} == {"PRESETS", "WAVLABLM_PRESETS"}
