"""WavLabLM: the network against torchaudio's, its targets and batches, and whole runs on tones."""

import json

import numpy as np
import pytest
import soundfile
import torch
import torchaudio
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import OWSM, STACK, noise, small
from tones import mixed_corpus, read_log, tone_row, write_rows

import owsmith
from owsmith import UserError
from owsmith.models import hub
from owsmith.models.model import build_on_meta_device
from owsmith.models.networks.wavlablm import KERNELS, STRIDES, WavLabLm, WavLabLmConfig, unit_frames
from owsmith.models.precision import Compute
from owsmith.models.upstream import Upstream
from owsmith.schemas.training import PretrainSettings, RowFilter
from owsmith.trainer.data.corpora import open_corpora
from owsmith.trainer.data.index import build_index
from owsmith.trainer.engine.run_dir import read_indexes
from owsmith.trainer.pretraining.batches import UnitCollator, list_noise_files
from owsmith.trainer.pretraining.kmeans import k_means, nearest_centroids
from owsmith.trainer.pretraining.units import Teacher

SMALL = WavLabLmConfig(STACK, (16,) * 7, 16, 2, 8, 4)
MFCC = Teacher(Upstream("mfcc", Compute("cpu", "fp32")), 0)
SHORT_RUN = {"steps": 2, "crop_seconds": 1, "average": 1}


def write_release(folder, old_names=False):
    """Save a small torchaudio HuBERT in the layout of ESPnet's releases. Return the model and the checkpoint's path."""
    torch.manual_seed(0)
    sizes = {"embed_dim": 32, "num_layers": 2, "num_heads": 4, "ff_interm_features": 48, "pos_conv_groups": 4}
    drops = ("projection_dropout", "attention_dropout", "ff_interm_dropout", "dropout", "layer_drop")
    encoder = sizes | dict.fromkeys(drops, 0.0) | {"layer_norm_first": True, "pos_conv_kernel": 128}
    conf = {f"encoder_{name}": value for name, value in encoder.items()} | {
        "extractor_mode": "layer_norm",
        "extractor_conv_layer_config": [[24, *layer] for layer in zip(KERNELS, STRIDES, strict=True)],
        "final_dim": 12,
    }
    masks = {"prob": 0.8, "selection": "static", "other": 0.0, "length": 10, "min_space": 1}
    theirs = torchaudio.models.hubert_pretrain_model(
        **conf,
        **{f"mask_{name}": value for name, value in masks.items()},
        **{f"mask_channel_{name}": value for name, value in (masks | {"prob": 0.0}).items()},
        **dict.fromkeys(("no_mask_overlap", "no_mask_channel_overlap", "skip_masked", "skip_nomask"), False),
        extractor_conv_bias=False,
        num_classes=7,
        feature_grad_mult=None,
    ).eval()
    for weight in theirs.parameters():  # else norms and biases are all alike, and could be mixed up unseen
        weight.data += 0.1 * torch.randn_like(weight)
    stored = {f"encoder.hubert_pretrain_model.{name}": it for name, it in theirs.state_dict().items()}
    for number, letter in enumerate("gv" * old_names):
        stored = {
            name.replace(f"parametrizations.weight.original{number}", f"weight_{letter}"): it
            for name, it in stored.items()
        }
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(stored | {"encoder.global_step": torch.zeros(1)}, folder / "5epoch.pth")
    (folder / "config.yaml").write_text(yaml.safe_dump({"encoder": "torchaudio_hubert", "encoder_conf": conf}))
    return theirs, folder / "5epoch.pth"


def test_the_large_preset_has_the_published_size():
    network = build_on_meta_device(WavLabLm, owsmith.WAVLABLM_PRESETS["wavlablm-large"])
    assert sum(weight.numel() for weight in network.parameters()) == 316_606_336


@pytest.mark.parametrize("old_names", [False, True])
@torch.no_grad()
def test_a_released_checkpoint_gives_torchaudios_states_and_logits(tmp_path, old_names):
    theirs, path = write_release(tmp_path, old_names)
    ours, audio, lengths = owsmith.load_encoder(path), 0.1 * torch.randn(2, 20_000), torch.tensor([20_000, 13_000])
    assert torch.allclose(ours(audio), theirs.wav2vec2(audio)[0], atol=1e-4)
    layers = Upstream(str(path), Compute("cpu", "fp32"))(audio[0])
    assert torch.allclose(layers[1], theirs.wav2vec2.extract_features(audio[:1])[0][0][0], atol=1e-4)

    drawn, labels = [], torch.randint(7, (2, unit_frames(20_000)))
    theirs.mask_generator.register_forward_hook(lambda _, __, output: drawn.append(output[1]))
    expected, _, _ = theirs(audio, labels, lengths)
    present = torch.arange(labels.shape[1]) < torch.tensor([[unit_frames(length)] for length in lengths.tolist()])
    masked = drawn[0] & present
    logits = ours.unit_logits(ours.contextualise(ours.subsampling(audio), present, masked)[masked])
    loss = torch.nn.functional.cross_entropy  # theirs puts the right unit's logit first, and hides it in its own place
    assert (loss(logits, labels[masked]) - loss(expected, torch.zeros_like(labels[masked]))).abs() < 1e-4


def test_a_release_is_found_by_its_name_and_cannot_transcribe(tmp_path, monkeypatch):
    def download(_, allow_patterns, **__):
        write_release((tmp_path / allow_patterns[1]).parent)
        return str(tmp_path)

    monkeypatch.setattr(hub, "snapshot_download", download)
    assert owsmith.load_encoder("espnet/WavLabLM-MS-40k").config.units == 7
    with pytest.raises(UserError, match="cannot transcribe"):
        owsmith.load_model("espnet/WavLabLM-MS-40k")


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(2, 6))
def test_k_means_finds_planted_clusters_the_commonest_first(seed, count):
    torch.manual_seed(seed)
    true = torch.cat([torch.full((200 - 10 * unit,), unit) for unit in range(count)])
    # k-means++ draws two centroids from one cluster with a chance that grows with its spread, so these are tight.
    frames = 100 * torch.eye(8)[true] + 0.01 * torch.randn(len(true), 8)
    assert torch.equal(nearest_centroids(frames, k_means(frames, count, seed)), true)


def test_mixing_changes_under_half_of_a_crop_and_none_of_its_units(tmp_path):
    soundfile.write(tmp_path / "hum.wav", np.stack([noise(0.3)] * 2, axis=1), 44_100)
    rows = [(at, tone_row(at, [at % 4, 1, 2, 3, 0] * 2)) for at in range(60)]
    network = WavLabLm(SMALL)
    network.centroids = torch.randn(4, 39)
    plain, *mixes = (
        UnitCollator(PretrainSettings(crop_seconds=3, mix_share=share, noise_share=noisy), MFCC, files)(rows)
        for share, noisy, files in [(0, 0, []), (0.5, 0, []), (0.5, 1, []), (0.5, 1, list_noise_files(str(tmp_path)))]
    )
    assert 0.5 < plain.masked.float().mean() < 0.65  # spans overlap
    for mixed in mixes:
        changed = (mixed.audio != plain.audio).float().mean(1)
        assert changed.max() <= 0.5 and 18 < (changed > 0).sum() < 42
        assert torch.equal(mixed.target_units(network), plain.target_units(network))
    assert not torch.equal(mixes[1].audio, mixes[2].audio)


def test_each_stretch_of_speech_counts_once_and_hours_can_be_capped_by_language(tmp_path):
    write_rows(
        mixed_corpus(tmp_path),
        [tone_row(f"u{at}", task="unlabelled", language="fra") for at in range(400)],
        "unlabelled",
        group=99,
    )
    corpora = open_corpora(tmp_path)
    assert build_index(corpora, "train", RowFilter()).rows == 12
    assert build_index(corpora, "train", RowFilter(), only_speech=True).rows == 410  # no silence, and no second copy
    capped = build_index(corpora, "train", RowFilter(language_hours=60 / 3600), only_speech=True).hours
    assert capped["eng"] * 3600 == pytest.approx(5) and 45 < capped["fra"] * 3600 < 75


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("tones")
    rows = [tone_row(at, np.repeat(rng.permutation(4)[:2], 2), ("eng", "deu")[at > 2], start=0) for at in range(24)]
    return write_rows(write_rows(folder, rows[:20], group=20), rows[20:], "dev")


@pytest.fixture(scope="module")
def first_stage(tones):
    options = {"steps": 120, "batch_size": 4, "learning_rate": 1e-2, "mask_share": 0.3, "mask_frames": 4}
    return tones.with_name("first"), owsmith.pretrain(tones, SMALL, tones.with_name("first"), **options)


def test_it_learns_to_predict_masked_units(first_stage):
    _, summary = first_stage
    assert summary.dev_accuracy > summary.dev_commonest + 0.2


def test_a_second_stage_keeps_the_units_and_balances_the_languages(tones, first_stage, tmp_path, run):
    code, out, _ = run(
        "pretrain", tones, "--model", first_stage[0], "--out", tmp_path, "--language-hours", 0.0025, "--steps", 2
    )
    assert not code and "masked units are right" in out
    assert torch.equal(owsmith.load_encoder(tmp_path).centroids, owsmith.load_encoder(first_stage[0]).centroids)
    hours = read_indexes(tmp_path).train.hours
    assert hours["eng"] * 3600 == pytest.approx(4.8) and hours["deu"] * 3600 < 16
    assert json.loads((tmp_path / "run.json").read_bytes())["settings"]["learning_rate"] < 1e-3


def test_units_can_come_from_a_layer_of_any_model(tones, first_stage, tmp_path):
    owsmith.save_model(small(OWSM), tmp_path / "owsm")
    for number, (model, targets) in enumerate(
        [(SMALL, first_stage[0]), (write_release(tmp_path / "released")[1], tmp_path / "owsm")]
    ):
        owsmith.pretrain(tones, model, out := tmp_path / str(number), targets=targets, layer=1, units=3, **SHORT_RUN)
        assert owsmith.load_encoder(out).centroids.shape == (3, 16)
    owsmith.pretrain(tones, out, tmp_path / "more", units=5, **SHORT_RUN)
    assert owsmith.load_encoder(tmp_path / "more").config.targets == owsmith.load_encoder(out).config.targets
    assert torch.allclose(owsmith.load_encoder(out).mask, owsmith.load_encoder(model).mask, atol=0.01)


def test_resuming_is_exact_and_micro_batches_accumulate(tones, tmp_path):
    steady = SHORT_RUN | {"warmup_steps": 1, "decay": "none", "batch_size": 4, "mix_share": 0, "precision": "fp32"}
    for name, stages, micro_batch in [("whole", [4], 4), ("parts", [2, 4], 4), ("small", [4], 1)]:
        for steps in stages:
            owsmith.pretrain(tones, SMALL, tmp_path / name, **steady | {"steps": steps}, micro_batch=micro_batch)
    whole, parts, small = (read_log(tmp_path / name) for name in ("whole", "parts", "small"))
    assert whole == parts and small == pytest.approx(whole, rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "owsm-tiny"}, "is no WavLabLM"),
        ({"layer": 3}, "has no layer 3"),
        ({"units": 9000}, "too few for 9000 units"),
        ({"noise": "nowhere"}, "holds no noise"),
        ({"prompt_share": 0.5}, "has no setting prompt_share"),
    ],
)
def test_a_bad_option_raises_a_user_error(tones, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        owsmith.pretrain(tones, out=tmp_path, **{"model": SMALL} | SHORT_RUN | options)


@pytest.mark.cuda
def test_a_gpu_pretrains_as_the_cpu_does(tones, tmp_path):
    for device in ("cpu", "cuda"):
        owsmith.pretrain(tones, SMALL, tmp_path / device, **SHORT_RUN, device=device, precision="fp32")
    assert read_log(tmp_path / "cuda") == pytest.approx(read_log(tmp_path / "cpu"), rel=0.05)


def test_padding_does_not_change_the_tiny_presets_states():
    network, clip = WavLabLm(owsmith.WAVLABLM_PRESETS["wavlablm-tiny"]).eval(), torch.from_numpy(noise(2))[None]
    features = network.subsampling(torch.nn.functional.pad(clip, (0, 32_000)))
    present = torch.arange(features.shape[1])[None] < unit_frames(32_000)
    assert (network.contextualise(features, present)[present] - network(clip)[0]).abs().mean() < 0.01


def test_a_run_is_not_taken_over_by_another_command_or_other_targets(tones, first_stage):
    with pytest.raises(UserError, match="is a run of `owsmith pretrain`"):
        owsmith.train(tones, "owsm-tiny", first_stage[0])
    with pytest.raises(UserError, match="was begun with"):
        owsmith.pretrain(tones, SMALL, first_stage[0], targets="fbank")
