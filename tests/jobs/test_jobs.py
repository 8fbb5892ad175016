"""Test job files: what is skipped, what is promoted, and that a killed job ends as an unbroken one does."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import youtube
from stand_ins import Talk
from tones import flat_weights, saved_model, tone_row, write_rows

import owsmith
from owsmith import cli
from owsmith.jobs.job_file import PromoteSettings
from owsmith.jobs.promotion import decide
from owsmith.models import hub

TRAIN = '[train]\nmodel = "base"\nsteps = 20\nbatch_size = 2\nlearning_rate = 1e-2\n'


def job_file(folder, text):
    (folder / "job.toml").write_text(f'out = "out"\n{text}')
    return folder / "job.toml"


def steps_run(report):
    return [step for step, outcome in report["steps"].items() if outcome["ran"]]


def stamps(folder):
    """Return when each file was written, but for the locks and the crawl's own state."""
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != "lock")
    return {file: file.stat().st_mtime_ns for file in files if ".owsmith-crawl" not in file.parts}


@pytest.mark.model_free
def test_a_better_model_is_promoted_once_and_a_worse_one_never(tmp_path, run, monkeypatch):
    write_rows(tmp_path / "tones", [tone_row(number) for number in range(2)])
    held_out = [tone_row(f"t{n}", audio=tone_row(0, [1 + n])["audio"]) for n in range(3)]
    write_rows(tmp_path / "tones", held_out, "test")
    saved_model(tmp_path / "base")
    text = f'[promote]\n{TRAIN}corpora = "tones"\n'
    job, out = job_file(tmp_path, text), tmp_path / "out"
    status, printed, _ = run("run", job, "--json")
    first = json.loads(printed)
    assert not status and first["promoted"] and steps_run(first) == ["train", "evaluate", "promote"]
    promoted = flat_weights(first["model"])
    assert promoted.equal(flat_weights(first["steps"]["train"]["result"]["run"]))
    assert "| eng | 3 |" in (out / "model/README.md").read_text().partition("## Scores")[2]

    before = stamps(out)
    again = owsmith.run_job(job_file(tmp_path, f"{text}micro_batch = 1\n"))
    assert again["promoted"] and not steps_run(again) and stamps(out) == before

    write_rows(tmp_path / "tones", [tone_row(number, [1, 2, 3]) for number in range(2)])
    job_file(tmp_path, text.replace("steps = 20", "steps = 1"))
    status, printed, _ = run("run", job)
    assert status == 3 and "not promoted" in printed
    assert len(list((out / "runs").iterdir())) == 2 and flat_weights(out / "model").equal(promoted)
    assert "does not exist" in run("run", job_file(tmp_path, text.replace("tones", "gone")))[0]


@pytest.mark.model_free
def test_a_build_is_run_again_for_any_change_that_it_would_see(tmp_path, measured):
    talk, clip = Talk(1).save(tmp_path / "raw/a.wav"), Talk(2, lines=1).save(tmp_path / "elsewhere/b.wav", None)
    (tmp_path / "rows.jsonl").write_text(json.dumps({"audio_filepath": str(clip), "text": "some words to hear"}))
    job = job_file(tmp_path, '[build]\ninputs = ["raw", "rows.jsonl"]\nformats = "parquet"\n')
    assert steps_run(owsmith.run_job(job)) == ["build"]
    for change in (
        lambda: talk.with_suffix(".en.vtt").write_text(Talk(3).captions()),
        lambda: Talk(4, lines=1).save(clip, None),
        lambda: (tmp_path / "out/corpus/overrides.csv").write_text("action,recording_id\ndrop,b\n"),
    ):
        assert not steps_run(owsmith.run_job(job))
        change()
        assert steps_run(owsmith.run_job(job)) == ["build"]


def report_of(difference, german=(0.2, 0.0, (-0.01, 0.01)), trained_on=0):
    """Return a report of `evaluate`, given the interval of its difference and German's WER, difference and interval."""
    current, change, interval = german
    return {
        "wer": 0.3, "windows": 100, "trained_on_windows": trained_on, "by_language": {"deu": {"wer": current + change}},
        "against": {"wer": 0.35, "by_language": {"deu": {"wer": current}}},
        "difference": {
            "wer": -0.05, "wer_interval": difference,
            "by_language": {"deu": {"wer": change, "wer_interval": interval}, "silence": {}},
        },
    }  # fmt: skip


@pytest.mark.model_free
@pytest.mark.parametrize(
    ("report", "is_promoted", "reason"),
    [
        (report_of((-0.08, -0.02)), True, "WER is 30.0% against 35.0%"),
        (report_of((-0.11, 0.01)), False, "beyond the noise"),
        (report_of(None), False, "beyond the noise"),
        (report_of((-0.08, -0.02), (0.2, 0.05, (0.02, 0.08))), False, "much worse in deu"),
        (report_of((-0.08, -0.02), (0.2, 0.01, (0.005, 0.02))), True, "WER"),
        (report_of((-0.08, -0.02), (0.2, 0.05, (-0.1, 0.2))), True, "WER"),
        (report_of((-0.08, -0.02), trained_on=40), False, "trained on 40 of the 100"),
    ],
)
def test_a_model_must_be_better_beyond_the_noise_on_unseen_speech_and_not_much_worse_in_any_language(
    report, is_promoted, reason
):
    decision = decide(report, PromoteSettings(metric="WER"), may_be_trained_on=False)
    assert decision[0] == is_promoted and reason in decision[1]


@pytest.mark.model_free
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[build]\ninput = "raw"', "did you mean inputs"),
        ('[build]\ninputs = "raw"\nprune = "perhaps"', "bad prune"),
        ('[build]\ninputs = "raw"\n[train]\nmodel = "owsm-tiny"\nstep = 3', "did you mean steps"),
        ('[build]\ninputs = "raw"\n[train]', "needs `model`"),
        ('[build]\ninputs = "raw"\n[promote]', "needs `model`"),
        ("[crawl]\nhours = -1", "cannot be -1"),
        ('[build]\nfilters = "mine.py:drop"\nhours = 2\nrecipe = "absent"', "no recipe absent"),
        ('[crawl]\nlanguage_hours = {de = 1}\nyt_dlp_options = ["-4"]\n[train]\ntokenizer = 3', "bad tokenizer"),
        ('[evaluate]\nbias = "names.txt"\nsnr = [10]\nrepetition = [30]', "bad repetition"),
        ("[audit]", "needs `inputs`"),
        ("[biuld]", "no place for biuld"),
        ('[promote]\nlayouts = ["onnx"]', "no layout onnx"),
        ("", "a table for each step"),
        ("[build", "not valid TOML"),
    ],
)
def test_a_mistake_anywhere_in_the_file_stops_the_job_before_its_first_step(tmp_path, text, cause):
    with pytest.raises(owsmith.UserError, match=cause):
        owsmith.run_job(job_file(tmp_path, text))
    assert not (tmp_path / "out").exists()


@pytest.mark.model_free
def test_every_command_takes_json(tmp_path, measured, site, run):
    for command in typer.main.get_command(cli.app).commands.values():
        assert any("--json" in parameter.opts for parameter in command.params), command.name
    raw, corpus = tmp_path / "raw", tmp_path / "corpus"
    Talk(1).save(raw / "a.wav")
    assert json.loads(run("build", raw, "--out", corpus, "--json")[1])["changes"]["added"]["recordings"] == 1
    assert "\nlicense: unknown\n" in (corpus / "README.md").read_text()
    assert json.loads(run("verify", corpus, "--json")[1]) == {"problems": {}}
    assert json.loads(run("audit", corpus, "--out", tmp_path / "audit", "--json")[1])["hours"] > 0
    assert json.loads(run("takedown", corpus, "--video", "a", "--json")[1])["removed"] == {str(corpus): ["a"]}
    options = "--dry-run", "--hours=0.01", "--requests-per-minute=1e6", "--json"
    assert json.loads(run("crawl", "how things work", "--out", tmp_path / "crawl", *options)[1])["planned"][0]["id"]


# In each step, a function after whose first call the job is killed.
KILL_POINTS = {
    "crawl": "owsmith.pipeline.crawl.folder.CrawlFolder.publish",
    "build": "owsmith.pipeline.export.checks.check_safe_to_publish",
    "audit": "owsmith.pipeline.audit.run.render_page",
    "train": "owsmith.trainer.engine.loop.TrainingLoop._save",
    "evaluate": "owsmith.trainer.evaluation.evaluate.overlap_report",
    "promote": "owsmith.jobs.promotion.add_scores",
}


@pytest.mark.slow
def test_a_job_from_youtube_that_is_killed_in_each_step_ends_as_an_unbroken_one(tmp_path, recipe, monkeypatch):
    for name in (*recipe.models, "openai/whisper-tiny"):  # the fixture's YouTube allows no connection
        hub.fetch(name)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    site = youtube.busy_site().install(monkeypatch.setattr)
    text = """[crawl]\nseeds = ["how things work"]\nrequests_per_minute = 1e6\nhours = 0.02\nworkers = 1
[build]\nworkers = 1\n[audit]\nworkers = 1
[train]\nmodel = "openai/whisper-tiny"\nsteps = 2\nbatch_size = 1\nsave_minutes = 0
[evaluate]\nsplit = "train"\nagainst = "base"\n[promote]\n"""
    for name in ("whole", "killed"):
        saved_model(tmp_path / name / "base")
    whole, job = owsmith.run_job(job_file(tmp_path / "whole", text)), job_file(tmp_path / "killed", text)
    assert whole["promoted"] and steps_run(whole) == list(KILL_POINTS)
    for step, function in KILL_POINTS.items():
        command = [sys.executable, Path(youtube.__file__).with_name("killed_job.py"), job, function]
        killed = subprocess.run(command, capture_output=True, text=True, check=False, start_new_session=True)
        assert killed.returncode == -9 and f"{step}: " not in killed.stderr, killed.stderr
        assert not (job.parent / "out/model").exists()
    resumed = owsmith.run_job(job)
    assert steps_run(resumed) == ["promote"] and resumed["reason"] == whole["reason"]
    assert flat_weights(resumed["model"]).equal(flat_weights(whole["model"]))
    before, requests = stamps(job.parent / "out"), len(site.requests)
    assert not steps_run(owsmith.run_job(job))
    assert stamps(job.parent / "out") == before and len(site.requests) == requests
