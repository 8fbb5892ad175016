"""Test what fine-tuning guards, LoRA, and what a run leaves for others to use."""

import json
from dataclasses import replace

import pytest
import torch
import yaml
from layouts import speech
from small_models import OWSM, small
from tones import flat_weights, mixed_corpus, read_log, saved_model, tone_row, train_apart, write_rows, zero_half

import owsmith
from owsmith.models.model import Model, empty_network, weights_of
from owsmith.models.networks.whisper import WhisperConfig
from owsmith.schemas.licenses import hub_license
from owsmith.schemas.training import HardwareSettings, TrainSettings
from owsmith.trainer.asr.collate import AsrCollator
from owsmith.trainer.engine import memory_plan
from owsmith.trainer.engine.distributed import DistributedContext
from owsmith.trainer.engine.hyperparameters import recipe_for, resolve_settings

STEADY = {"batch_size": 2, "warmup_steps": 1, "decay": "none", "learning_rate": 1e-2}
SMALL_WHISPER = replace(owsmith.PRESETS["whisper-tiny"], width=16, heads=2, encoder_layers=1, decoder_layers=1)


@pytest.fixture(scope="module")
def whisper():
    return small(SMALL_WHISPER, tokens=owsmith.load_model("openai/whisper-tiny").vocabulary)


@pytest.fixture
def base(tmp_path):
    return saved_model(tmp_path / "base")


def checkpoint(run, step):
    return flat_weights(run / "checkpoints" / f"step-{step:08}")


@pytest.mark.model_free
def test_the_checkpoint_with_the_lowest_dev_loss_is_kept_even_if_that_is_the_first(base, tmp_path):
    # The dev split has words that training lacks, so its loss falls and then rises.
    write_rows(write_rows(tmp_path, [tone_row(0)]), [tone_row("dev", [1, 2, 3])], "dev")
    summary = owsmith.train(tmp_path, base, run := tmp_path / "run", steps=32, **STEADY | {"learning_rate": 0.03})
    log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    dev_losses = {entry["step"]: entry["dev_token_loss"] for entry in log if "dev_token_loss" in entry}
    assert summary.best_step == min(dev_losses, key=dev_losses.get) < 32
    assert flat_weights(run).equal(checkpoint(run, summary.best_step))
    ruined = owsmith.train(tmp_path, run, tmp_path / "ruined", steps=2, **STEADY | {"learning_rate": 1})
    assert ruined.best_step == 0 and flat_weights(tmp_path / "ruined").equal(flat_weights(run))


@pytest.mark.model_free
def test_the_model_is_interpolated_with_the_initial_weights(base, tmp_path):
    owsmith.train(write_rows(tmp_path, [tone_row(0)]), base, run := tmp_path / "run", steps=3, initial_weight=0.25)
    torch.testing.assert_close(
        flat_weights(run), 0.25 * flat_weights(base) + 0.75 * checkpoint(run, 3), atol=1e-7, rtol=1e-6
    )
    assert not checkpoint(run, 3).equal(flat_weights(base))


def test_whisper_learns_whether_there_is_speech_but_not_its_language(whisper):
    tokens, settings = whisper.vocabulary, TrainSettings(silence_share=0.25, keep_language_id=True, prompt_share=0)
    collate = AsrCollator(whisper.network.config, tokens, settings)
    batch = collate([(position, tone_row(position, language="deu")) for position in range(8)])
    silent = [example for example in batch.examples if not example.speech_label.is_speech]
    assert len(silent) == 2 and batch.seconds == pytest.approx(6 * 0.6)
    assert all(
        example.target[0] in tokens.languages.values() and not tokens.decode(example.target) for example in silent
    )

    losses, expected = batch.losses(whisper.network, batch.counts, torch.device("cpu")), 0
    keep = batch.keep_frames[..., None] & batch.keep_mels[:, None]
    encoded = whisper.network.encode(batch.audio / 32768, keep)
    for row, example in enumerate(batch.examples):
        inputs = torch.tensor([example.context + example.target[:-1]])
        log_probs = whisper.network.decoder.output(whisper.network.decoder(inputs, encoded[row, None]))[0].log_softmax(
            1
        )
        no_speech = log_probs[0, tokens.no_speech].exp()
        expected -= (1 - no_speech if example.speech_label.is_speech else no_speech).log()
        expected -= log_probs[range(1, len(example.target)), example.target[1:]].sum()
    assert losses["loss"].item() == pytest.approx(expected.item() / 8, rel=1e-4)
    assert losses["token_loss"].item() == pytest.approx(expected.item() / batch.counts.tokens, rel=1e-4)


@pytest.mark.model_free
def test_lora_changes_only_its_layers_by_its_rank_and_resumes_exactly(base, tmp_path):
    corpus, options = write_rows(tmp_path / "tones", [tone_row(0), tone_row(1, [2])]), STEADY | {"lora_rank": 2}
    owsmith.train(corpus, base, whole := tmp_path / "whole", steps=6, **options)
    before, after = (weights_of(owsmith.load_model(each).network) for each in (base, whole))
    changed = [name for name in before if not before[name].equal(after[name])]
    assert changed and all("attention." in name or "feed_forward." in name for name in changed)
    assert {int(torch.linalg.matrix_rank(after[name] - before[name], atol=1e-5)) for name in changed} == {2}
    for steps in (3, 6):
        owsmith.train(corpus, base, tmp_path / "extended", steps=steps, **options)
    assert flat_weights(tmp_path / "extended").equal(flat_weights(whole))
    zero_half(whole / "checkpoints/step-00000000/model.safetensors")
    with pytest.raises(owsmith.UserError, match="which LoRA adapts, is damaged"):
        owsmith.train(corpus, base, whole, steps=7, **options)
    with pytest.raises(owsmith.UserError, match="LoRA adapts a trained model"):
        owsmith.train(corpus, OWSM, tmp_path / "new", **options)


@pytest.mark.model_free
def test_merged_adapters_give_the_dev_loss_that_they_had_in_training(base, tmp_path):
    corpus = mixed_corpus(tmp_path / "tones")
    adapted = owsmith.train(corpus, base, tmp_path / "lora", steps=4, lora_rank=4, **STEADY)
    merged = owsmith.train(corpus, tmp_path / "lora", tmp_path / "still", steps=1, **STEADY | {"learning_rate": 1e-12})
    assert adapted.best_step == 4 and merged.dev_token_loss == pytest.approx(adapted.dev_token_loss, rel=1e-4)


@pytest.mark.slow
def test_lora_under_ddp_gives_the_weights_of_one_process(base, tmp_path):
    corpus, options = mixed_corpus(tmp_path / "tones"), STEADY | {"lora_rank": 2, "steps": 2, "micro_batch": 1}
    owsmith.train(corpus, base, tmp_path / "plain", **options)
    train_apart(corpus, base, tmp_path / "ddp", parallel="ddp", activation_checkpointing=True, **options)
    torch.testing.assert_close(flat_weights(tmp_path / "ddp"), flat_weights(tmp_path / "plain"))


def test_with_lora_the_plan_fits_turbo_on_24_gb(whisper, monkeypatch):
    monkeypatch.setattr(memory_plan, "_usable_memory_bytes", lambda _: 0.8 * 24e9)
    turbo = Model(empty_network(owsmith.PRESETS["whisper-large-v3-turbo"]), whisper.vocabulary)
    hardware, context = HardwareSettings(precision="bf16", device="cpu"), DistributedContext(torch.device("cpu"))
    monkeypatch.setitem(memory_plan._MAX_MICRO_BATCH, "cpu", 64)
    full, adapted = (
        memory_plan.make_plan(turbo, TrainSettings(batch_size=32, lora_rank=rank), hardware, context)
        for rank in (0, 16)
    )
    assert len(adapted.micro_batches[0]) >= 2 * len(full.micro_batches[0])


def test_the_card_goes_with_the_model_and_faster_whisper_hears_what_owsmith_does(sample, tmp_path, run):
    from faster_whisper import WhisperModel

    rows = [{"audio_filepath": str(next(sample.glob("Stars*.webm"))), "text": "Stars", "license": "CC BY-NC 4.0"}]
    (manifest := tmp_path / "my<b>set.jsonl").write_text(json.dumps(rows[0] | {"lang": "en"}))
    status, printed, _ = run(
        "train",
        manifest,
        "--model=openai/whisper-tiny",
        "--out",
        tmp_path / "run",
        "--steps=1",
        "--batch-size=1",
        "--json",
    )
    assert not status and json.loads(printed)["token_loss"] > 0
    export = tmp_path / "ct2"
    assert not run("convert", tmp_path / "run", "--out", export, "--layout", "faster-whisper")[0]
    card = (export / "README.md").read_text()
    metadata = yaml.safe_load(card.split("---\n")[1])
    assert (metadata["base_model"], metadata["language"]) == ("openai/whisper-tiny", ["en"])
    assert "CC-BY-NC-4.0" in card and "<b>" not in card and str(tmp_path) not in card
    clip = speech()[1][0].samples
    segments, _ = WhisperModel(str(export), "cpu", compute_type="float32").transcribe(clip, "en", beam_size=1)
    (ours,) = owsmith.Recogniser(tmp_path / "run", precision="fp32").transcribe([clip])
    assert "".join(segment.text for segment in segments).strip() == ours.text
    assert "stars" in ours.text


@pytest.mark.model_free
def test_licences_get_names_that_the_hub_accepts():
    names = ["CC-BY-4.0", "CC-BY", "CC-BY-ND-3.0", "CC0", "unspecified", "All rights reserved"]
    assert list(map(hub_license, names)) == ["cc-by-4.0", "cc", "cc", "cc0-1.0", "unknown", "other"]


@pytest.mark.model_free
@pytest.mark.filterwarnings("ignore:codecs.open")
def test_mlflow_gets_one_run_with_every_step_however_often_it_is_resumed(base, tmp_path, monkeypatch):
    for name, value in {
        "TRACKING_URI": (tmp_path / "mlruns").as_uri(),
        "ALLOW_FILE_STORE": "true",
        "DISABLE_TELEMETRY": "true",
    }.items():
        monkeypatch.setenv(f"MLFLOW_{name}", value)
    for steps in (1, 3):
        owsmith.train(
            write_rows(tmp_path / "tones", [tone_row(0)]), base, tmp_path / "run", steps=steps, log_to="mlflow"
        )
    from mlflow import MlflowClient

    (tracked,) = MlflowClient().search_runs(["0"])
    history = sorted(MlflowClient().get_metric_history(tracked.info.run_id, "token_loss"), key=lambda each: each.step)
    assert [each.value for each in history] == read_log(tmp_path / "run", "token_loss")
    assert tracked.data.params["keep_best"] == "True"


@pytest.mark.slow
def test_wandb_gets_the_metrics(base, tmp_path, monkeypatch):
    settings = {"MODE": "offline", "ERROR_REPORTING": "false", "CONFIG_DIR": tmp_path, "CACHE_DIR": tmp_path}
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    train_apart(write_rows(tmp_path / "tones", [tone_row(0)]), base, run := tmp_path / "run", steps=2, log_to="wandb")
    (log,) = run.glob(f"wandb/offline-run-*/run-{(run / 'wandb-run-id').read_text()}.wandb")
    assert repr(read_log(run, "token_loss")[-1]).encode() in log.read_bytes()


@pytest.mark.model_free
@pytest.mark.parametrize(
    ("given", "share"),
    [({"steps": 1000}, 0.08), ({"steps": 50}, 0.12), ({"steps": 2}, 0.25), ({"steps": 2, "silence_share": 0}, 0)],
)
def test_a_short_fine_tune_of_whisper_gets_a_larger_share_of_silence(given, share):
    recipe = recipe_for(None, WhisperConfig(384, 6, 4, 4), is_trained=True)
    assert resolve_settings(recipe, TrainSettings(batch_size=4, **given), 100, 1).silence_share == share
