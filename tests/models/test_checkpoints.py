import json
import os
import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from fake_hub import serve_as_hub
from safetensors.torch import load_file
from small_models import OWSM, OWSM_CTC, noise, small
from support import TESTS, WHISPER_TINY, load_audio, sample_file
from tones import tone_row, write_rows

import owsmith
from owsmith import UserError
from owsmith.models import hub
from owsmith.models.decoding.batching import pad_to_windows
from owsmith.models.model import weights_of
from owsmith.models.networks.whisper import WhisperConfig
from owsmith.models.tokens.whisper import WhisperVocabulary

FIRST_FORMAT = json.loads((TESTS / "checkpoint_format_1.json").read_bytes())


@pytest.fixture(scope="module")
def models():
    tokens = WhisperVocabulary.load(hub.fetch(WHISPER_TINY), 51_865)
    return {
        "whisper": small(WhisperConfig(8, 2, 1, 1), tokens=tokens),
        "owsm": small(OWSM),
        "owsm-ctc": small(OWSM_CTC),
    }


def test_whisper_gives_transformers_logits_and_its_export_transcribes_there(sample, tmp_path):
    owsmith.save_model(owsmith.load_model(WHISPER_TINY), tmp_path / "ours")
    ours = owsmith.load_model(tmp_path / "ours")
    owsmith.save_model(ours, tmp_path / "export", "huggingface")
    clip = load_audio(sample_file(sample, "bread", "webm"))[:85_000]
    for folder in (hub.fetch(WHISPER_TINY), tmp_path / "export"):
        theirs = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
        processor = transformers.WhisperProcessor.from_pretrained(folder, language="en", task="transcribe")
        features = processor(clip, sampling_rate=16_000, return_tensors="pt").input_features
        tokens = torch.tensor([processor.tokenizer(" Good bread needs flour").input_ids])
        with torch.inference_mode():
            difference = ours.network(pad_to_windows([clip], "cpu"), tokens) - theirs(features, None, tokens).logits
        assert difference.abs().max() < 1e-3
    written = processor.batch_decode(theirs.generate(features, return_timestamps=True), skip_special_tokens=True)
    assert written[0].strip().endswith("a great deal of patience.")


@pytest.mark.parametrize("name", FIRST_FORMAT)
def test_our_layout_keeps_a_model_whole_and_its_config_and_names_are_those_of_format_1(models, name, tmp_path):
    model = models[name]
    owsmith.save_model(model, tmp_path)
    again = owsmith.load_model(tmp_path)
    assert again.network.config == model.network.config
    assert again.vocabulary.encode("a <na> 潮") == model.vocabulary.encode("a <na> 潮")
    torch.testing.assert_close(weights_of(again.network), weights_of(model.network), rtol=0, atol=0)
    stored = json.loads((tmp_path / "owsmith.json").read_bytes())
    assert "model.safetensors" in stored.pop("checksums")
    assert stored == FIRST_FORMAT[name]["config"] | {"corpora": [], "format_version": 2}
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
        unread = ["preprocessor_config.json", "tokenizer_config.json", "generation_config.json", "feats_stats.npz"]
        unread += ["config.json"] if layout == "owsmith" else []
        for file in (file for file in (tmp_path / layout).rglob("*.*") if file.name not in unread):
            whole = file.read_bytes()
            may_go = (name, file.name) == ("whisper", "owsmith.json")  # what is left is transformers' layout
            for content in [whole[: len(whole) // 3], b""] + ([] if may_go else [None]):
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
    (tmp_path / "owsmith.json").write_text('{"format_version": 3}')
    with pytest.raises(UserError, match="later owsmith"):
        owsmith.load_model(tmp_path)
    with pytest.raises(UserError, match="is no model"):
        owsmith.load_model("whisper-base")


def test_a_fine_tuned_whispers_run_opens_in_transformers_with_its_weights(models, tmp_path):
    owsmith.save_model(models["whisper"], tmp_path / "base", "huggingface")
    owsmith.train(write_rows(tmp_path, [tone_row(0)]), tmp_path / "base", tmp_path / "run", steps=1, batch_size=1)
    clip = noise(1)
    processor = transformers.AutoProcessor.from_pretrained(tmp_path / "run/model")
    features = processor(clip, sampling_rate=16_000, return_tensors="pt").input_features
    tokens = torch.tensor([processor.tokenizer(" tide").input_ids])
    for folder in ("model", "checkpoints/step-00000001"):
        ours = owsmith.load_model(tmp_path / "run" / folder)
        theirs, loading = transformers.WhisperForConditionalGeneration.from_pretrained(
            tmp_path / "run" / folder, output_loading_info=True
        )
        assert not any(loading.values())
        with torch.inference_mode():
            difference = ours.network(pad_to_windows([clip], "cpu"), tokens) - theirs(features, None, tokens).logits
        assert difference.abs().max() < 1e-4


def test_an_older_fine_tune_loads_from_the_hub_without_its_trainers_checkpoints(tmp_path, monkeypatch):
    """As transformers 4.25 pushed one: with a slow tokenizer, pickled weights and no generation config."""
    tiny, repository = hub.fetch(WHISPER_TINY), tmp_path / "repository"
    (repository / "checkpoint-500").mkdir(parents=True)
    for name in ("config.json", "vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json"):
        shutil.copy(tiny / name, repository)
    torch.save(load_file(tiny / "model.safetensors"), repository / "pytorch_model.bin")
    for name in ("config.json", "model.safetensors", "pytorch_model.bin"):
        (repository / "checkpoint-500" / name).touch()
    expected = owsmith.load_model(tiny).vocabulary
    cache = serve_as_hub(repository, tmp_path / "cache", monkeypatch)
    model = owsmith.load_model("someone/whisper-tiny-sv")
    assert not (cache / "checkpoint-500").exists()
    assert model.vocabulary.encode("Good bread, 潮.") == expected.encode("Good bread, 潮.")
    assert (model.vocabulary.languages, model.vocabulary.suppressed) == (expected.languages, expected.suppressed)
    model.vocabulary.save(tmp_path)
    written, theirs = (json.loads((folder / "generation_config.json").read_bytes()) for folder in (tmp_path, tiny))
    for key in ("lang_to_id", "task_to_id", "no_timestamps_token_id", "begin_suppress_tokens", "prev_sot_token_id"):
        assert written[key] == theirs[key]


def test_turbo_is_offered_no_translation_until_it_is_taught_some(models, tmp_path):
    turbo = replace(owsmith.PRESETS["whisper-large-v3-turbo"], width=4, heads=1)
    vocabulary = models["whisper"].vocabulary
    owsmith.save_model(small(turbo, tokens=vocabulary), tmp_path / "turbo", "huggingface")
    (tmp_path / "turbo/generation_config.json").write_text('{"task_to_id": {"transcribe": 50359, "translate": 50358}}')
    owsmith.save_model(owsmith.load_model(tmp_path / "turbo"), tmp_path / "converted")
    with pytest.raises(UserError, match="cannot translate into 'en'"):
        owsmith.Recogniser(tmp_path / "converted").transcribe([noise(1)], owsmith.Decoding("de", to="en"))
    corpus = write_rows(tmp_path / "corpus", [tone_row(0, language="deu", target="eng")])
    owsmith.train(
        corpus, WhisperConfig(4, 1, 1, 1), tmp_path / "run", tokenizer=tmp_path / "turbo", steps=1, batch_size=1
    )
    assert list(owsmith.load_model(tmp_path / "run").vocabulary.translations) == ["eng"]


@pytest.mark.parametrize("layout", ["owsmith", "espnet"])
def test_a_models_version_goes_by_its_contents_alone(models, layout, tmp_path):
    owsmith.save_model(models["owsm"], tmp_path / "here", layout)
    there = shutil.copytree(tmp_path / "here", tmp_path / "elsewhere/there", copy_function=shutil.copyfile)
    assert hub.version(str(there)) == hub.version(str(tmp_path / "here"))
    weights = max(there.rglob("model.*"))
    status = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-4] + b"else")
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert hub.version(str(there)) != hub.version(str(tmp_path / "here"))
