"""A damaged checkpoint or model is never used, and never passed over in silence."""

import shutil
from pathlib import Path

import pytest
import torch
from small_models import OWSM, vocabulary
from tones import flat_weights, mixed_corpus, read_log, truncate, zero_half

import owsmith
from owsmith import UserError
from owsmith.models.hub import checkpoints_of

SETTINGS = {"batch_size": 1, "learning_rate": 1e-2, "warmup_steps": 1, "decay": "root", "save_minutes": 0}


def train(corpus, run, steps=3):
    return owsmith.train(corpus, OWSM, run, tokenizer=vocabulary(), steps=steps, **SETTINGS)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A corpus, a run that was killed after its last checkpoint, and the same run finished."""
    folder = tmp_path_factory.mktemp("runs")
    corpus = mixed_corpus(folder / "corpus")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("owsmith.trainer.engine.run.write_final_model", lambda _: None)
        train(corpus, folder / "killed")
    train(corpus, shutil.copytree(folder / "killed", folder / "finished"))
    return corpus, folder / "killed", folder / "finished"


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("optimiser.safetensors", zero_half),
        ("optimiser.safetensors", truncate),
        ("optimiser.safetensors", Path.unlink),
        ("model.safetensors", zero_half),
        ("owsmith.json", truncate),
        ("summary.json", zero_half),
    ],
)
def test_a_run_falls_back_to_the_checkpoint_before_and_ends_as_if_unharmed(runs, name, damage, tmp_path, capsys):
    corpus, killed, finished = runs
    run = shutil.copytree(killed, tmp_path / "run")
    damage(checkpoints_of(run)[-1] / name)
    train(corpus, run)
    stderr = capsys.readouterr().err
    assert "step-00000003 is damaged" in stderr and "goes on from step 2" in stderr
    assert read_log(run) == read_log(finished)
    assert torch.equal(flat_weights(run), flat_weights(finished))
    assert (run / "checkpoints/damaged-1-step-00000003").is_dir()


def test_with_no_intact_checkpoint_a_run_stops_with_one_sentence_and_is_left_as_it_is(runs, tmp_path):
    corpus, _, finished = runs
    run = shutil.copytree(finished, tmp_path / "run")
    (checkpoint,) = checkpoints_of(run)
    zero_half(checkpoint / "optimiser.safetensors")
    assert train(corpus, run).steps == 3  # a finished run needs no optimiser
    with pytest.raises(UserError, match=r"optimiser.safetensors does not match its checksum.*--model \S+run/model\.$"):
        train(corpus, run, steps=4)
    assert checkpoints_of(run) == [checkpoint]
    assert torch.equal(flat_weights(run / "model"), flat_weights(finished))
    truncate(run / "surveys.json")
    with pytest.raises(UserError, match=r"surveys\.json is damaged"):
        train(corpus, run)


@pytest.mark.parametrize("name", ["model.safetensors", "trained_on.safetensors"])
def test_a_damaged_model_is_refused_and_its_run_makes_it_again(runs, name, tmp_path, capsys):
    corpus, _, finished = runs
    run = shutil.copytree(finished, tmp_path / "run")
    zero_half(run / "model" / name)
    with pytest.raises(UserError, match=f"{name} does not match its checksum"):
        owsmith.load_model(run)
    train(corpus, run)
    assert "will be made again" in capsys.readouterr().err
    assert torch.equal(flat_weights(run), flat_weights(finished))


def test_a_damaged_checkpoint_is_left_out_of_the_average(runs, tmp_path, capsys, monkeypatch):
    corpus, killed, finished = runs
    run = shutil.copytree(killed, tmp_path / "run")
    monkeypatch.setattr("owsmith.trainer.engine.checkpoint.averaged_steps", lambda _: [2, 3])
    zero_half(checkpoints_of(run)[0] / "model.safetensors")
    train(corpus, run)
    assert "left out of the average" in capsys.readouterr().err
    assert torch.equal(flat_weights(run), flat_weights(checkpoints_of(finished)[-1]))
