import json
from pathlib import Path

import pytest
import torch
import transformers
from small_models import OWSM, OWSM_CTC, small
from support import load_audio, sample_file

import owsmith
from owsmith import UserError
from owsmith.models import hub
from owsmith.models.decoding.batches import as_windows
from owsmith.models.model import weights_of
from owsmith.models.networks.whisper import WhisperConfig
from owsmith.models.tokens.whisper import WhisperVocabulary

FIRST_FORMAT = json.loads((Path(__file__).parent / "checkpoint_format_1.json").read_bytes())


@pytest.fixture(scope="module")
def models(recipe):
    tokens = WhisperVocabulary.load(hub.fetch(recipe.measure.witness), 51_865)
    return {
        "whisper": small(WhisperConfig(8, 2, 1, 1), tokens=tokens),
        "owsm": small(OWSM),
        "owsm-ctc": small(OWSM_CTC),
    }


def test_whisper_gives_transformers_logits_and_its_export_transcribes_there(recipe, sample, tmp_path):
    owsmith.save_model(owsmith.load_model(recipe.measure.witness), tmp_path / "ours")
    ours = owsmith.load_model(tmp_path / "ours")
    owsmith.save_model(ours, tmp_path / "export", "huggingface")
    clip = load_audio(sample_file(sample, "bread", "webm"))[:85_000]
    for folder in (hub.fetch(recipe.measure.witness), tmp_path / "export"):
        theirs = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
        processor = transformers.WhisperProcessor.from_pretrained(folder, language="en", task="transcribe")
        features = processor(clip, sampling_rate=16_000, return_tensors="pt").input_features
        tokens = torch.tensor([processor.tokenizer(" Good bread needs flour").input_ids])
        with torch.inference_mode():
            difference = ours.network(as_windows([clip], "cpu"), tokens) - theirs(features, None, tokens).logits
        assert difference.abs().max() < 1e-3
    written = processor.batch_decode(theirs.generate(features, return_timestamps=True), skip_special_tokens=True)
    assert written[0].strip().endswith("a great deal of patience.")


@pytest.mark.parametrize("name", FIRST_FORMAT)
def test_our_layout_keeps_a_model_whole_and_is_still_format_1(models, name, tmp_path):
    model = models[name]
    owsmith.save_model(model, tmp_path)
    again = owsmith.load_model(tmp_path)
    assert again.network.config == model.network.config
    assert again.vocabulary.encode("a <na> 潮") == model.vocabulary.encode("a <na> 潮")
    torch.testing.assert_close(weights_of(again.network), weights_of(model.network), rtol=0, atol=0)
    assert json.loads((tmp_path / "owsmith.json").read_bytes()) == FIRST_FORMAT[name]["config"] | {"corpora": []}
    assert sorted(weights_of(again.network)) == FIRST_FORMAT[name]["weights"]


def test_whisper_loads_as_transformers_saves_it_in_shards_and_half_precision(models, tmp_path):
    owsmith.save_model(models["whisper"], tmp_path, "huggingface")
    theirs = transformers.WhisperForConditionalGeneration.from_pretrained(tmp_path, dtype="float16")
    theirs.save_pretrained(tmp_path / "tuned", max_shard_size="100KB")
    with pytest.raises(UserError, match="tokenizer"):
        owsmith.load_model(tmp_path / "tuned")
    transformers.WhisperProcessor.from_pretrained(tmp_path).save_pretrained(tmp_path / "tuned")
    expected = {name: value.half().float() for name, value in weights_of(models["whisper"].network).items()}
    torch.testing.assert_close(weights_of(owsmith.load_model(tmp_path / "tuned").network), expected)
    assert len(list(tmp_path.glob("tuned/*.safetensors"))) > 1


@pytest.mark.parametrize("name", ["whisper", "owsm"])
def test_any_damaged_or_missing_file_is_one_sentence(models, name, tmp_path):
    for layout in ("owsmith", "huggingface" if name == "whisper" else "espnet"):
        owsmith.save_model(models[name], tmp_path / layout, layout)
        unread = ("preprocessor_config.json", "tokenizer_config.json", "feats_stats.npz")
        for file in (file for file in (tmp_path / layout).rglob("*.*") if file.name not in unread):
            whole = file.read_bytes()
            for content in (whole[: len(whole) // 3], b"", None):
                file.unlink() if content is None else file.write_bytes(content)
                with pytest.raises(UserError) as caught:
                    owsmith.load_model(tmp_path / layout)
                assert "\n" not in str(caught.value)
            file.write_bytes(whole)


def test_what_cannot_be_saved_or_loaded_is_named_and_leaves_nothing(models, tmp_path):
    for name, layout, cause in [
        ("owsm", "huggingface", "no OWSM"),
        ("whisper", "espnet", "cannot hold"),
        ("owsm", "x", "no layout"),
    ]:
        with pytest.raises(UserError, match=cause):
            owsmith.save_model(models[name], tmp_path / "out", layout)
    assert not list(tmp_path.iterdir())
    owsmith.save_model(models["owsm"], tmp_path)
    with pytest.raises(UserError, match="there already"):
        owsmith.save_model(models["owsm"], tmp_path)
    (tmp_path / "owsmith.json").write_text('{"format_version": 2}')
    with pytest.raises(UserError, match="later owsmith"):
        owsmith.load_model(tmp_path)
    with pytest.raises(UserError, match="is no model"):
        owsmith.load_model("whisper-base")
