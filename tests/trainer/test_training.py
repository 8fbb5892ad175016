"""Runs in this process. Those that are killed, or have several ranks, are in test_unattended.py."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from filelock import FileLock
from small_models import OWSM, OWSM_CTC, STACK, small
from support import TESTS, WHISPER_TINY
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tones import WORDS, flat_weights, mixed_corpus, read_log, saved_model, tone_row, train_apart, write_rows

import owsmith
from owsmith import Decoding, UserError
from owsmith.models.decoding.batching import pad_to_windows
from owsmith.models.hub import checkpoints_of
from owsmith.models.losses import losses
from owsmith.models.tokens.multitask import ctc_example
from owsmith.models.tokens.owsm import train_vocabulary
from owsmith.schemas.training import TrainSettings
from owsmith.trainer.data.audio import read_pcm16
from owsmith.trainer.engine import trainer
from owsmith.trainer.engine.hyperparameters import recipe_for, resolve_settings
from owsmith.trainer.engine.lr_schedule import learning_rate
from owsmith.trainer.engine.run_dir import read_indexes, read_record
from owsmith.trainer.evaluation.decode import DecodeRequest, EvaluationDecoder

WIDER = replace(STACK, width=32, hidden=64)
NO_LEARNING = {"steps": 1, "learning_rate": 1e-12}


@pytest.fixture
def tones(tmp_path):
    return mixed_corpus(tmp_path / "tones")


def train_on_three_labels(config, folder, words, steps=100):
    """One clip has three labels, so only the tokens can say which to write."""
    rows = [tone_row(task, words, *task) for task in [("eng", None), ("deu", None), ("eng", "fra")]]
    tokens = train_vocabulary([word + end for word in " ".join(WORDS.values()).split() for end in ("", "s", "ed")], [])
    plain = TrainSettings.UNAUGMENTED | {"prompt_share": 0, "language_share": 1, "batch_size": 3, "micro_batch": 3}
    schedule = {"steps": steps, "learning_rate": 1e-2, "warmup_steps": 20, "warmup_knee": 0.5, "average": 1}
    owsmith.train(write_rows(folder, rows), config, folder / "run", tokenizer=tokens, **plain, **schedule)
    return rows


@pytest.mark.slow
def test_the_language_task_and_timestamp_tokens_steer_an_owsm_trained_from_nothing(tmp_path):
    rows = train_on_three_labels(replace(OWSM, encoder=WIDER, decoder=replace(WIDER, layers=1)), tmp_path, [0, 2])
    listen = EvaluationDecoder(owsmith.Recogniser(tmp_path / "run"), Decoding(temperatures=(0,)))
    asked = [DecodeRequest(read_pcm16(row) / 32768, row["language"], row["target_language"]) for row in rows]
    assert [(each.text, list(each.segments)) for each in listen(asked)] == [(row["text"], []) for row in rows]
    timed = [[segment[:3] for segment in each.segments] for each in listen(asked, timestamps=True)]
    assert timed == [[pytest.approx((0.2, 1.0, row["text"]))] for row in rows]
    report = owsmith.evaluate(tmp_path / "run", tmp_path)
    assert (report["wer"], report["timestamp_error"], report["by_language"]["eng to fra"]["chrf"]) == (0, 0, 100)


def test_the_language_and_task_tokens_steer_an_owsm_ctc(tmp_path):
    """So few steps leave each token spread over many frames, where greedy decoding misses it. So compare losses."""
    rows = train_on_three_labels(replace(OWSM_CTC, encoder=WIDER), tmp_path, [0, 2, 1, 3] * 15, 60)
    model, audio = owsmith.load_model(tmp_path / "run"), pad_to_windows([read_pcm16(rows[0]) / 32768], "cpu")
    for row in rows:
        examples = {
            other["text"]: ctc_example(model.vocabulary, row | {"text": other["text"]}, True, False) for other in rows
        }
        costs = {text: losses(model.network, audio, [each])["ctc"].item() for text, each in examples.items()}
        assert costs.pop(row["text"]) < min(costs.values()) - 1


def test_a_run_from_a_built_corpus_has_its_tokenizer_statistics_logs_and_record(corpus, tmp_path):
    summary = owsmith.train(corpus, "owsm-tiny", tmp_path, steps=3, batch_size=2)
    model, logged = owsmith.load_model(tmp_path), read_log(tmp_path)
    assert (summary.steps, summary.loss, len(logged)) == (3, logged[-1], 3)
    assert summary.dev_loss == json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["dev_loss"]
    assert (list(model.vocabulary.languages), len(model.vocabulary.encode("the"))) == (["eng"], 1)
    assert (model.network.features.mean < -2).all()
    assert [(each.path, each.manifest) for each in model.corpora] == [(str(corpus), owsmith.read_manifest(corpus))]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [each.value for each in events.Scalars("loss")] == pytest.approx(logged)
    assert owsmith.train(corpus, "owsm-tiny", tmp_path) == summary


@pytest.mark.parametrize("options", [{"micro_batch": 4}, {"activation_checkpointing": True}, {"workers": 3}])
def test_how_a_step_is_computed_does_not_change_it(tones, tmp_path, options):
    for name, hardware in (("plain", {}), ("other", options)):
        owsmith.train(tones, OWSM, tmp_path / name, steps=3, precision="fp32", **{"micro_batch": 1} | hardware)
    for key in ("loss", "gradient_norm"):
        assert read_log(tmp_path / "other", key) == pytest.approx(read_log(tmp_path / "plain", key), rel=1e-3)


def test_the_model_is_the_mean_of_the_last_checkpoints(tones, tmp_path):
    owsmith.train(tones, OWSM, tmp_path / "run", steps=45, batch_size=1, average=3, learning_rate=1e-2, save_minutes=0)
    kept = checkpoints_of(tmp_path / "run")
    assert [(int(it.name[5:]), any(it.glob("optimiser*"))) for it in kept] == [(43, False), (44, False), (45, True)]
    weights = torch.stack([*map(flat_weights, kept)])
    assert torch.allclose(flat_weights(tmp_path / "run"), weights.mean(0), atol=1e-6)
    assert not torch.allclose(weights[-1], weights.mean(0), atol=1e-4)


def test_steps_that_are_not_finite_are_skipped_and_counted(tones, tmp_path, monkeypatch):
    clip, calls = torch.nn.utils.clip_grad_norm_, []

    def poisoned(parameters, max_norm):
        parameters = list(parameters)
        if calls.append(max_norm) or len(calls) > 1:
            parameters[3].grad.view(-1)[0] = torch.nan
        return clip(parameters, max_norm)

    monkeypatch.setattr(trainer.nn.utils, "clip_grad_norm_", poisoned)
    owsmith.train(tones, OWSM, run := tmp_path / "run", steps=1, batch_size=1)
    after_one = flat_weights(run)
    assert owsmith.train(tones, OWSM, run, steps=3).skipped_steps == 2
    assert torch.equal(flat_weights(run), after_one)
    assert read_log(run, "gradient_norm")[1:] == [None, None]
    monkeypatch.setattr("owsmith.trainer.engine.loop._MAX_CONSECUTIVE_BAD_STEPS", 3)
    with pytest.raises(UserError, match="3 steps in a row"):
        owsmith.train(tones, OWSM, run, steps=9)


def test_bad_audio_and_long_targets_are_counted_and_named_and_the_run_goes_on(tmp_path):
    rows = [tone_row("fine"), tone_row("wordy", text="tide " * 900), tone_row("noise", audio={"bytes": b"fLaC?"})]
    summary = owsmith.train(
        write_rows(tmp_path, rows), OWSM, tmp_path / "run", steps=2, batch_size=3, timestamp_share=0
    )
    faults = [json.loads(line) for line in (tmp_path / "run/faults.jsonl").read_text().splitlines()]
    assert (summary.over_long, summary.bad_audio, summary.skipped_steps) == (2, 2, 0)
    assert {(each["id"], each["reason"]) for each in faults} == {("wordy", "over_long"), ("noise", "bad_audio")}


def test_a_warm_start_keeps_each_weight_and_token_that_the_two_share(tones, tmp_path):
    old = small(OWSM, tokens=train_vocabulary(["The tide is in."], ["en", "nl"]))
    old.network.features.mean[:] = -7
    owsmith.save_model(old, tmp_path / "v2")
    deeper = replace(OWSM, encoder=replace(STACK, layers=3))
    owsmith.train(tones, deeper, tmp_path / "v3", init_from=tmp_path / "v2", **NO_LEARNING)
    new = owsmith.load_model(tmp_path / "v3")
    assert new.vocabulary.size != old.vocabulary.size
    for before, after in (("<en>", "<eng>"), ("<1.00>", "<1.00>"), ("t", "t"), ("<eos>", "<eos>")):
        for name in ("decoder.embedding.weight", "decoder.output.bias", "ctc.weight"):
            expected = old.network.get_parameter(name)[old.vocabulary.tokens.index(before)]
            assert torch.allclose(new.network.get_parameter(name)[new.vocabulary.tokens.index(after)], expected)
    assert torch.allclose(new.network.encoder.layers[1].merge.weight, old.network.encoder.layers[1].merge.weight)
    assert (new.network.features.mean == -7).all()
    with pytest.raises(UserError, match="No layer of"):
        owsmith.train(tones, "owsm-tiny", tmp_path / "wider", init_from=tmp_path / "v2")


@pytest.mark.parametrize("config", [OWSM, OWSM_CTC], ids=["owsm", "owsm-ctc"])
def test_fine_tuning_gives_an_owsm_tokens_for_new_languages(config, tones, tmp_path):
    owsmith.train(tones, saved_model(tmp_path / "first", config), tmp_path / "second", **NO_LEARNING)
    french = write_rows(tmp_path / "french", [tone_row(0, language="fra"), tone_row(1, target="fra")])
    owsmith.train(french, tmp_path / "second", tmp_path / "third", **NO_LEARNING)
    before, after = owsmith.load_model(tmp_path / "second"), owsmith.load_model(tmp_path / "third")
    assert [each.path for each in after.corpora] == [str(tones), str(french)]
    assert set(after.vocabulary.tokens) - set(before.vocabulary.tokens) == {"<fra>", "<st_fra>"}
    assert after.vocabulary.decode(after.vocabulary.encode("The tide")) == " The tide"
    kept = [after.vocabulary.tokens.index(token) for token in before.vocabulary.tokens]
    assert torch.allclose(after.network.ctc.weight[kept], before.network.ctc.weight)


def test_whisper_is_fine_tuned_on_what_it_has_tokens_for(tmp_path, capsys):
    write_rows(tmp_path, [tone_row(0), tone_row(1, target="deu")])
    plain = {"timestamp_share": 0, "prompt_share": 0, "batch_size": 1, "learning_rate": 5e-5}
    owsmith.train(tmp_path, WHISPER_TINY, tmp_path / "run", steps=3, progress=True, **plain)
    shown, logged = capsys.readouterr().err, read_log(tmp_path / "run")
    assert "no tokens for eng to deu: 1 of 2 windows are left out" in shown
    assert all(part in shown for part in ("3 of 3 steps, loss", "audio hours a second", "left"))
    assert logged[2] < logged[0] / 2
    owsmith.save_model(owsmith.load_model(tmp_path / "run"), tmp_path / "export", "huggingface")


def test_a_run_follows_its_corpus_when_that_is_moved_or_changed(tones, tmp_path):
    owsmith.train(tones, OWSM, run := tmp_path / "run", steps=1)
    moved = shutil.move(tones, tmp_path / "moved")
    owsmith.train(moved, OWSM, run, steps=2)
    assert len(owsmith.load_model(run).corpora) == 1
    write_rows(moved, [tone_row("all that is left")])
    with pytest.raises(UserError, match="finished before its corpus changed"):
        owsmith.train(moved, OWSM, run)
    owsmith.train(moved, OWSM, run, steps=3)
    assert len(owsmith.load_model(run).corpora) == 2
    assert read_log(run, "audio_seconds")[2] == pytest.approx(4 * 0.6)
    assert not torch.equal(flat_weights(run / "model-at-2"), flat_weights(run))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": "owsm-tinny"}, "no preset, folder or hub name"),
        ({"model": "whisper-tiny"}, "To fine-tune Whisper, name openai/whisper-tiny"),
        ({"model": OWSM_CTC, "layer_drop": 0.1}, "layer_drop"),
        ({"out": "tones"}, "holds other files"),
        ({"out": "gs://bucket/run"}, "not a local folder"),
        ({"corpora": "absent"}, "does not exist"),
        ({"languages": ["fr"], "min_score": 1, "licenses": ["CC0"]}, "passes the filters"),
        ({"weights": [1, 2]}, "2 weights for 1 corpora"),
        ({"stepz": 3}, "did you mean steps"),
        ({"steps": 0}, "bad steps"),
        ({"recipe": "absent.toml"}, "no recipe"),
    ],
)
def test_a_mistake_gets_one_sentence(tones, monkeypatch, changes, cause):
    monkeypatch.chdir(tones.parent)
    with pytest.raises(UserError, match=cause):
        owsmith.train(**{"corpora": "tones", "model": OWSM, "out": "run", "steps": 1} | changes)


def test_a_run_is_not_resumed_as_another(tones, tmp_path):
    (tmp_path / "recipe.toml").write_text("\ufeffsteps = 2\r\nclip_norm = 3\r\nprecision = 'fp32'\r\n")
    owsmith.train(tones, OWSM, run := tmp_path / "run", recipe=tmp_path / "recipe.toml")
    other = write_rows(tmp_path / "other", [tone_row(0)])
    changes = {"clip_norm 3": {"clip_norm": 4}, "with model": {"model": "owsm-tiny"}, "2 steps already": {"steps": 1}}
    for cause, change in (changes | {"begun on": {"corpora": other}}).items():
        with pytest.raises(UserError, match=cause):
            owsmith.train(**{"corpora": tones, "model": OWSM, "out": run} | change)
    with FileLock(run / ".lock"), pytest.raises(UserError, match="Another process"):
        owsmith.train(tones, OWSM, run)
    assert len(read_log(run)) == 2


def test_a_tokenizer_that_cannot_write_the_corpus_is_refused(tmp_path):
    released = TESTS / "espnet/exp/transformer/valid.total_count.ave_5best.pth"
    with pytest.raises(UserError, match="letters of kat"):
        owsmith.train(
            write_rows(tmp_path, [tone_row(0) | {"language": "ka", "text": "ზღვა"}]), released, tmp_path / "run"
        )


def test_a_run_of_format_1_is_read_and_a_later_or_foreign_one_is_left_alone(tones, tmp_path):
    (run := tmp_path / "run").mkdir()
    first = {"origins": {"model": "owsm-tiny"}, "settings": {"steps": 7, "languages": ["eng"]}, "format_version": 1}
    rows = {"corpora": ["/c"], "filter": {}, "barred": [["eng", "deu"]], "tasks": [[["eng", None], 3]]}
    rows["pieces"] = [[0, "data/train/eng/part-000000.parquet", 900, 0, "eng", 3, 60.5, 800]]
    (run / "run.json").write_text(json.dumps(first))
    (run / "surveys.json").write_text(json.dumps({"digests": ["d"], "train": rows, "dev": rows}))
    assert (read_record(run).settings.steps, read_indexes(run).train.pieces[0].seconds) == (7, 60.5)
    for content, cause in (({"format_version": 3}, "later owsmith"), ({"experiment": "mine"}, "other files")):
        (run / "run.json").write_text(json.dumps(content))
        with pytest.raises(UserError, match=cause):
            owsmith.train(tones, OWSM, run)
        assert json.loads((run / "run.json").read_text()) == content


def resolved_settings(name, windows, **given):
    return resolve_settings(
        recipe_for(name, owsmith.PRESETS[name], False), TrainSettings(**given), windows, world_size=1
    )


def test_v3_1_base_has_the_lighter_regularisation_that_it_was_trained_with():
    """The values are those of its author's train_s2t_ebf_conv2d_size384_e6_d6_..._lessreg.yaml."""
    config, settings = owsmith.PRESETS["owsm-v3.1-base"], resolved_settings("owsm-v3.1-base", 60_000_000)
    for stack in (config.encoder, config.decoder):
        assert (stack.dropout, stack.attention_dropout) == (0.05, 0.05)
    assert (settings.frequency_masks, settings.time_masks) == (1, 1)
    assert learning_rate(settings, 30_000) == pytest.approx(1e-4)


def test_a_large_corpus_gets_the_published_recipe_and_a_small_one_less():
    medium, first = resolved_settings("owsm-v3.1-medium", 60_000_000), resolved_settings("owsm-v1", 10**7)
    assert (medium.steps, medium.batch_size, medium.time_masks, first.time_masks) == (675_000, 256, 10, 5)
    learning_rates = [learning_rate(medium, step) for step in (15_000, 30_000, 45_000, 60_000, 240_000)]
    assert learning_rates == pytest.approx([2.5e-5, 5e-5, 1.25e-4, 2e-4, 1e-4])
    assert [learning_rate(first, step) for step in (2_500, 40_000)] == pytest.approx([2.5e-4, 5e-4])
    for name in owsmith.PRESETS:
        little = resolved_settings(name, 5_000)
        assert 40 <= little.steps * little.batch_size / 5_000 <= 60
        assert little.warmup_steps <= little.steps / 10
    tuning = recipe_for(None, owsmith.PRESETS["whisper-small"], is_trained=True)
    for guard, expected in (({"initial_weight": 0}, [2.5e-6, 5e-6, 1e-5]), ({}, [1e-5] * 3)):
        requested = [TrainSettings(steps=steps, **guard) for steps in (100, 1250, 9000)]
        assert [resolve_settings(tuning, each, 10**6, 1).learning_rate for each in requested] == pytest.approx(expected)
    assert learning_rate(short := resolved_settings("owsm-v4-base", 10**7, steps=20), 2) == short.learning_rate


@pytest.mark.cuda
@pytest.mark.parametrize("config", [OWSM, OWSM_CTC], ids=["owsm", "owsm-ctc"])
@pytest.mark.parametrize(
    "hardware",
    [
        {"precision": "fp32"},
        {"parallel": "ddp"},
        {"parallel": "fsdp", "activation_checkpointing": True, "compile": True},
    ],
)
def test_a_gpu_trains_and_resumes_as_the_cpu_does(config, hardware, tones, tmp_path):
    schedule = {"learning_rate": 3e-3, "warmup_steps": 2, "decay": "root"}
    owsmith.train(tones, config, tmp_path / "cpu", steps=6, device="cpu", precision="fp32", **schedule)
    for steps in (3, 6):
        train_apart(tones, config, tmp_path / "gpu", steps=steps, device="cuda", **schedule, **hardware)
    assert read_log(tmp_path / "gpu") == pytest.approx(read_log(tmp_path / "cpu"), rel=0.02)
