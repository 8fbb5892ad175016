"""Run the `train` command as a subprocess: killed, stopped by a signal, and under torchrun."""

import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from small_models import OWSM, OWSM_CTC, small
from support import WHISPER_TINY
from tones import flat_weights, mixed_corpus, read_log, saved_model, tone_row, train_apart, write_rows

import owsmith
from owsmith.models.hub import checkpoints_of
from owsmith.models.networks.whisper import WhisperConfig

pytestmark = pytest.mark.slow

RECIPE = "learning_rate = 3e-3\nwarmup_steps = 2\ndecay = 'root'\nbatch_size = 4\nprecision = 'fp32'\ndevice = 'cpu'\n"


def command(folder, run, steps, *options, ranks=1):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    given = [folder / "tones", "--model", folder / "model", "--out", folder / run, "--recipe", folder / "recipe.toml"]
    return [sys.executable, *launcher * (ranks > 1), "-m", "owsmith", "train", *given, f"--steps={steps}", *options]


def train_in_process(folder, run, steps):
    owsmith.train(folder / "tones", folder / "model", folder / run, recipe=folder / "recipe.toml", steps=steps)
    return folder / run


def set_up(folder, config, more=""):
    mixed_corpus(folder / "tones")
    saved_model(folder / "model", config)
    (folder / "recipe.toml").write_text(RECIPE + more)


def stop_after(process, run, steps, number):
    while not (run / "log.jsonl").exists() or (run / "log.jsonl").read_text().count("\n") < steps:
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(number)
    assert process.wait(60)


def test_a_run_that_is_stopped_and_then_killed_has_the_losses_and_weights_of_an_unbroken_one(tmp_path):
    set_up(tmp_path, OWSM, "layer_drop = 0.3\n")
    run, threads = tmp_path / "broken", os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    stop_after(subprocess.Popen(command(tmp_path, "broken", 40), env=threads), run, 4, signal.SIGTERM)
    first, saved = checkpoints_of(run)
    assert 4 <= int(saved.name[5:]) == len(read_log(run)) < 30
    assert owsmith.load_model(run).corpora
    stop_after(
        subprocess.Popen(command(tmp_path, "broken", 40), env=threads), run, len(read_log(run)) + 4, signal.SIGKILL
    )
    assert checkpoints_of(run) == [first, saved]
    # As if it had died in the middle of a line and of a checkpoint.
    (run / "log.jsonl").write_text((run / "log.jsonl").read_text()[:-20])
    (run / "checkpoints/.unfinished").mkdir()
    (run / "checkpoints/.unfinished/model.safetensors").write_text("half")
    train_in_process(tmp_path, "broken", 40)
    assert read_log(run) == read_log(train_in_process(tmp_path, "whole", 40))
    assert torch.equal(flat_weights(run), flat_weights(tmp_path / "whole"))


def assert_runs_match(run, alone):
    for key in ("loss", "gradient_norm", "audio_seconds"):
        assert read_log(run, key) == pytest.approx(read_log(alone, key), rel=1e-4)
    assert (flat_weights(run) - flat_weights(alone)).abs().mean() < 1e-5
    seen, seen_alone = (owsmith.load_model(each).trained_on.hashes.tolist() for each in (run, alone))
    assert seen == seen_alone != []


def test_ranks_match_one_rank_and_a_checkpoint_resumes_with_any_number(tmp_path):
    set_up(tmp_path, OWSM, "micro_batch = 1\nlayer_drop = 0.3\n")
    result = subprocess.run(command(tmp_path, "run", 3, "--parallel=fsdp", ranks=2), check=True, stdout=subprocess.PIPE)
    assert result.stdout.count(b"The model is in") == 1
    assert len(list(checkpoints_of(tmp_path / "run")[-1].glob("*-of-00002.safetensors"))) == 4
    train_in_process(tmp_path, "run", 5)
    subprocess.run(command(tmp_path, "run", 8, ranks=2), check=True)
    assert_runs_match(tmp_path / "run", train_in_process(tmp_path, "alone", 8))


def test_three_ranks_shard_an_owsm_ctc_unevenly(tmp_path):
    mixed_corpus(tmp_path / "tones")
    owsmith.save_model(small(OWSM_CTC), tmp_path / "model")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    train_in_process(tmp_path, "run", 1)
    subprocess.run(command(tmp_path, "run", 4, "--parallel=fsdp", "--activation-checkpointing", ranks=3), check=True)
    assert_runs_match(tmp_path / "run", train_in_process(tmp_path, "alone", 4))


def test_whispers_tied_output_stays_tied_when_it_is_sharded(tmp_path):
    write_rows(tmp_path / "tones", [tone_row(number, [number]) for number in range(4)])
    model = small(WhisperConfig(16, 2, 1, 1), tokens=owsmith.load_model(WHISPER_TINY).vocabulary)
    owsmith.save_model(model, tmp_path / "model")
    (given := tmp_path / "recipe.toml").write_text(RECIPE)
    train_apart(tmp_path / "tones", tmp_path / "model", tmp_path / "sharded", recipe=given, steps=2, parallel="fsdp")
    assert_runs_match(tmp_path / "sharded", train_in_process(tmp_path, "alone", 2))
