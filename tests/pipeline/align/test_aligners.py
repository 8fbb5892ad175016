"""Aligners of each family, as transformers' own classes save them, with random weights."""

import json
import os
import string

import numpy as np
import pytest
import torch
import transformers
from fake_hub import serve_as_hub
from safetensors.torch import load_file, save_file
from small_models import noise
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from owsmith import UserError
from owsmith.models.audio_source import InMemoryAudio
from owsmith.models.precision import Compute, choose_compute
from owsmith.models.scoring.ctc_aligner import load_aligner
from owsmith.models.scoring.mms_adapters import adapter_for
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.alphabet import Alphabet
from owsmith.pipeline.align.emissions import GreedyHypothesis
from owsmith.pipeline.align.word_pieces import pieces_to_letter_emissions
from owsmith.pipeline.measure.models import Models

FP32 = Compute("cpu", "fp32")
SIZE = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
WIDE = SIZE | {"hidden_size": 256, "intermediate_size": 256}  # narrower layers are not quantised
FRONT_END = {"conv_dim": (16,) * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}


def numbered(letters):
    return {token: number for number, token in enumerate(["<pad>", "<s>", "</s>", "<unk>", "|", *letters])}


def save(folder, network, extractor, tokenizer):
    for part in (network.eval(), extractor, tokenizer):
        part.save_pretrained(folder)
    return network, extractor


def letter_tokenizer(folder, vocabulary=None, **options):
    (folder / "vocab.json").write_text(json.dumps(vocabulary or numbered(string.ascii_lowercase)))
    return transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", **options)


def piece_tokenizer(tokens):
    tokenizer = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], tokens.index("<unk>")))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return transformers.ParakeetTokenizer(tokenizer_object=tokenizer, unk_token="<unk>", pad_token="<pad>")


def wav2vec2(folder, tokenizer=None, **options):
    config = transformers.Wav2Vec2Config(**{"vocab_size": 31} | SIZE | FRONT_END | options)
    tokenizer = tokenizer or letter_tokenizer(folder)
    return save(folder, transformers.Wav2Vec2ForCTC(config), transformers.Wav2Vec2FeatureExtractor(), tokenizer)


def w2v_bert(folder, **options):
    network = transformers.Wav2Vec2BertForCTC(transformers.Wav2Vec2BertConfig(vocab_size=31, **WIDE, **options))
    return save(folder, network, transformers.SeamlessM4TFeatureExtractor(), letter_tokenizer(folder))


def omniasr(folder):
    """Its blank is <s>, and not the padding."""
    if not hasattr(transformers, "OmniASRForCTC"):
        pytest.skip("this version of transformers has no Omnilingual ASR")
    config = transformers.OmniASRCTCConfig(vocab_size=31, audio_config=WIDE | FRONT_END)
    tokenizer = piece_tokenizer(["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase])
    return save(folder, transformers.OmniASRForCTC(config), transformers.OmniASRFeatureExtractor(), tokenizer)


def reference_log_probabilities(network, extractor, audio):
    with torch.inference_mode():
        return network(**extractor(audio, sampling_rate=16_000, return_tensors="pt")).logits[0].log_softmax(-1).numpy()


@pytest.mark.parametrize(
    ("make", "frame_samples"),
    [
        (w2v_bert, 320),
        (lambda folder: w2v_bert(folder, add_adapter=True), 640),  # as transformers' guide fine-tunes it
        (lambda folder: wav2vec2(folder, add_adapter=True, num_adapter_layers=1), 640),
        (omniasr, 320),
    ],
    ids=["w2v-bert", "w2v-bert with an adapter", "wav2vec2 with an adapter", "omniasr_ctc"],
)
def test_each_family_that_writes_letters_gives_transformers_output_at_its_own_rate(make, frame_samples, tmp_path):
    torch.manual_seed(0)
    (network, extractor), audio = make(tmp_path), noise(2)
    model = load_aligner(str(tmp_path), FP32)
    assert (model.frame_samples, model.blank) == (frame_samples, 0)
    assert "".join(model.symbols) == " " + string.ascii_lowercase
    found = model.log_probabilities(audio)
    expected = reference_log_probabilities(network, extractor, noise(2.04))[: 32_000 // frame_samples]
    assert np.abs(found - expected).mean() < 0.2 * np.abs(found[1:] - expected[:-1]).mean()
    for length in (100, 4000, 16_000, 16_319, 16_639):
        assert len(model.log_probabilities(audio[:length])) == length // frame_samples
    assert np.abs(load_aligner(str(tmp_path), choose_compute("cpu")).log_probabilities(audio) - found).mean() < 0.05


def test_parakeets_pieces_are_spelt_out_at_their_times_across_windows(tmp_path):
    torch.manual_seed(0)
    tokens = ["<unk>", "▁the", "▁sea", "s", "<pad>"]
    encoder = SIZE | {"subsampling_conv_channels": 4, "initializer_range": 0.2}
    network = transformers.ParakeetForCTC(
        transformers.ParakeetCTCConfig(vocab_size=5, pad_token_id=4, encoder_config=encoder)
    )
    _, extractor = save(tmp_path, network, transformers.ParakeetFeatureExtractor(), piece_tokenizer(tokens))
    model, audio, voice = load_aligner(str(tmp_path), FP32), noise(40), VadResult(np.ones(2000), np.zeros(2000))
    assert (model.piece_frame_samples, model.vocabulary.blank, model.vocabulary.encode("The seas")) == (
        1280,
        4,
        [1, 2, 3],
    )
    table = model.token_log_probabilities(InMemoryAudio(audio), "eng", list(range(5)))
    first, second = (reference_log_probabilities(network, extractor, it) for it in (audio[:448_000], audio[384_000:]))
    assert len(table) == 500
    assert np.abs(table[:300] - first[:300]).mean() < 0.02 < np.abs(table[1:301] - first[:300]).mean()
    assert np.abs(table[350:495] - second[50:195]).mean() < 0.02
    best, _ = model.greedy_tokens(InMemoryAudio(audio), voice, "eng")
    assert best[:300].tolist() == [token or 4 for token in table[:300].argmax(1)]

    emissions = pieces_to_letter_emissions(
        model, np.array([4, 1, 4, 4, 4, 4, 2, 4, 4, 3]), np.ones(10), "eng", num_frames=50
    )
    greedy = GreedyHypothesis.from_emissions(emissions, model.blank, Alphabet(model.symbols).letter_of_column)
    assert greedy.text_between(0, 50, model.symbols) == "the seas"
    clip = InMemoryAudio(audio[:32_000])
    for compute in (Compute("cpu", "bf16"), choose_compute("cpu")):
        rounded = load_aligner(str(tmp_path), compute).token_log_probabilities(clip, "eng", [4])
        assert np.abs(rounded - model.token_log_probabilities(clip, "eng", [4])).mean() < 0.1


def test_the_blank_is_the_tokenizers(tmp_path):
    wav2vec2(tmp_path, pad_token_id=1)  # as in the models that were converted from fairseq
    assert load_aligner(str(tmp_path), FP32).blank == 0


def test_pickled_weights_are_read_as_tensors_alone(tmp_path, monkeypatch):
    (repository := tmp_path / "repository").mkdir()
    wav2vec2(repository)
    expected = load_aligner(str(repository), FP32).log_probabilities(noise(1))
    torch.save(weights := load_file(repository / "model.safetensors"), repository / "pytorch_model.bin")
    (repository / "training_args.bin").touch()
    cache = serve_as_hub(repository, tmp_path / "both", monkeypatch)
    load_aligner("someone/aligner", FP32)
    assert not list(cache.glob("*.bin"))
    (repository / "model.safetensors").unlink()
    cache = serve_as_hub(repository, tmp_path / "cache", monkeypatch)
    assert np.array_equal(load_aligner("someone/aligner", FP32).log_probabilities(noise(1)), expected)
    assert [file.name for file in cache.glob("*.bin")] == ["pytorch_model.bin"]

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    headless = {name: tensor for name, tensor in weights.items() if not name.startswith("lm_head")}
    for stored, cause in ((weights | {"trap": Trap()}, "not a CTC model"), (headless, "lacks the weight lm_head")):
        torch.save(stored, repository / "pytorch_model.bin")
        with pytest.raises(UserError, match=cause):
            load_aligner(str(repository), FP32)
    assert not (tmp_path / "sprung").exists()


def test_mms_loads_the_adapter_of_the_language_and_knows_only_those_that_it_has(recipe, tmp_path, monkeypatch):
    (repository := tmp_path / "repository").mkdir()
    vocabularies = {"eng": numbered(string.ascii_lowercase), "kat": numbered("აბგ"), "swh": numbered("ab")}
    options = {"adapter_attn_dim": 4, "do_stable_layer_norm": True, "feat_extract_norm": "layer"}
    _, extractor = wav2vec2(repository, letter_tokenizer(repository, vocabularies, target_lang="eng"), **options)
    for code, vocabulary in vocabularies.items():
        config = transformers.Wav2Vec2Config(vocab_size=len(vocabulary), **SIZE, **FRONT_END, **options)
        adapter = transformers.Wav2Vec2ForCTC(config)._get_adapters()
        weights = {name: torch.randn_like(each) for name, each in adapter.items()}
        save_file(weights, repository / f"adapter.{code}.safetensors", metadata={"format": "pt"})
    cache, audio = serve_as_hub(repository, tmp_path / "cache", monkeypatch), noise(1)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)  # measuring changes it

    def models_of(**measure):
        return Models(recipe.changed(measure={"precision": "fp32", "device": "cpu"} | measure).measure)

    general = models_of(aligner="someone/mms")
    english = general.aligner("eng").log_probabilities(audio)
    georgian = models_of(aligners={"ka": "someone/mms"}).aligner("kat")
    theirs = transformers.Wav2Vec2ForCTC.from_pretrained(repository)
    theirs.load_adapter("kat")
    expected = reference_log_probabilities(theirs, extractor, np.pad(audio, (0, 160)))
    assert "".join(georgian.symbols) == " აბგ"
    assert georgian.log_probabilities(audio) == pytest.approx(expected, abs=1e-3)
    assert np.array_equal(general.aligner("eng").log_probabilities(audio), english)
    assert [file.name for file in cache.glob("adapter.*")] == ["adapter.kat.safetensors"]
    monkeypatch.setattr(Models, "universal_aligner", lambda _, language: f"universal, for {language}")
    assert general.aligner("swa").adapters and general.aligner("deu") == "universal, for deu"
    with pytest.raises(UserError, match="no adapter for deu"):
        models_of(aligners={"de": "someone/mms"}).aligner("deu")


def test_a_corpus_language_finds_its_adapter_by_mmss_own_names():
    expected = {
        "zho": "cmn-script_simplified",
        "aze": "azj-script_latin",
        "urd": "urd-script_arabic",
        "nep": "npi",
        "nor": "nob",
        "deu": None,
        "und": None,
    }
    adapters = frozenset(filter(None, [*expected.values(), "azj-script_cyrillic", "urd-script_latin", "azb"]))
    assert {language: adapter_for(language, adapters) for language in expected} == expected
