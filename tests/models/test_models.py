import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from support import WHISPER_TINY, load_audio, sample_file, save_audio

from owsmith import UserError
from owsmith.io.audio import decode
from owsmith.language.codes import most_probable_language
from owsmith.models import hub
from owsmith.models.cpu.int8_attention import int8_attention
from owsmith.models.cpu.int8_linear import Int7Linear, Int8Linear, gelu_in_place
from owsmith.models.cpu.wav2vec2 import quantise_wav2vec2
from owsmith.models.precision import Compute, choose_compute, cpu_supports
from owsmith.models.scoring.ctc_aligner import HuggingFaceCtc
from owsmith.models.scoring.whisper_scorer import Reading, WhisperScorer
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.text_scores import score_texts

FP32 = Compute("cpu", "fp32")
needs_avx2 = pytest.mark.skipif(not cpu_supports("avx2"), reason="int7 needs AVX2")
FIRST_LINE = "Good bread needs flour, water, salt and a great deal of patience."


@pytest.fixture(scope="module")
def speech(sample):
    return load_audio(sample_file(sample, "bread", "webm"))


def transcript(model, audio):
    best = model.log_probabilities(audio).argmax(1)
    return "".join(model.symbols[column] for column in best[np.diff(best, prepend=-1) != 0])


@pytest.mark.parametrize("precision", ["auto", pytest.param("int7", marks=needs_avx2)])
def test_the_fast_precision_transcribes_as_fp32_does(speech, recipe, precision):
    exact, fast = (
        HuggingFaceCtc(recipe.measure.aligner, compute) for compute in (FP32, choose_compute("auto", precision))
    )
    expected = transcript(exact, speech[:160_000])
    assert "great deal of patience" in expected
    assert Levenshtein.normalized_distance(transcript(fast, speech[:160_000]), expected) < 0.03
    assert [len(fast.log_probabilities(speech[:length])) for length in (100, 320, 16_319)] == [0, 1, 50]


@pytest.mark.parametrize("kind", [Int8Linear, pytest.param(Int7Linear, marks=needs_avx2)])
@given(st.integers(0, 1000), st.integers(1, 9))
def test_an_int8_frame_is_near_exact_and_independent_of_its_neighbours(kind, seed, frames):
    torch.manual_seed(seed)
    exact = torch.nn.Linear(64, 48).requires_grad_(False)
    values = torch.randn(frames, 64) * 10.0 ** torch.randint(-3, 4, (frames, 1))
    layer = kind(exact.weight, exact.bias)
    assert ((layer(values) - exact(values)).norm(dim=1) < 0.03 * exact(values).norm(dim=1)).all()
    assert torch.equal(layer(values)[:1], layer(values[:1]))


@needs_avx2
def test_int7_does_not_overflow_on_a_cpu_without_vnni():
    program = (
        "import torch; from owsmith.models.cpu.int8_linear import Int7Linear;"
        "print(Int7Linear(torch.ones(256, 256), None)(torch.ones(40, 256)).mean().item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert float(printed) == pytest.approx(256)


@pytest.mark.parametrize(("features", "best"), [(["avx2", "avx512_vnni"], "int8"), (["avx2"], "int7"), ([], "fp32")])
def test_each_cpu_gets_the_best_precision_that_it_supports(monkeypatch, features, best):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
    assert choose_compute("cpu").precision == best


@given(st.integers(0, 1000), st.integers(1, 200), st.sampled_from([0.0, 0.3, 1.0, 2.0]))
def test_int8_attention_is_near_exact(seed, frames, sharpness):
    torch.manual_seed(seed)
    queries, keys, values = torch.randn(3, 2, frames, 3, 64).transpose(2, 3)
    arguments = sharpness * queries, keys + 50, values + 1
    exact = torch.nn.functional.scaled_dot_product_attention(*arguments)
    assert (int8_attention(*arguments) - exact).norm() < 0.03 * exact.norm()


def test_the_vectorised_gelu_is_gelu():
    values = np.linspace(-50, 50, 10_001, dtype=np.float32)
    expected = torch.nn.functional.gelu(torch.from_numpy(values)).numpy()
    gelu_in_place(values)
    assert np.abs(values - expected).max() < 1e-4


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("Wav2Vec2", {}),
        ("Wav2Vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}),
        ("Hubert", {}),
        ("WavLM", {}),
        ("Data2VecAudio", {}),
    ],
)
def test_int8_fits_each_family_of_ctc_model(family, options):
    torch.manual_seed(0)
    size = {"hidden_size": 256, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 256}
    config = getattr(transformers, f"{family}Config")(conv_dim=(32,) * 7, **size, **options)
    network, audio = getattr(transformers, f"{family}ForCTC")(config).eval(), torch.randn(1, 23_456)
    with torch.inference_mode():
        exact = network(audio).logits
    quantise_wav2vec2(Compute("cpu", "int8").prepare(network), Int8Linear)
    with torch.inference_mode():
        assert (network(audio).logits - exact).norm() < 0.1 * exact.norm()


def test_our_whisper_scores_as_transformers_does(speech):
    folder, clip = hub.fetch(WHISPER_TINY), speech[:75_000]
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(folder).eval()
    processor = transformers.WhisperProcessor.from_pretrained(folder, language="en", task="transcribe")
    tokens = torch.tensor([processor.tokenizer(" " + FIRST_LINE).input_ids])
    features = processor.feature_extractor(clip, sampling_rate=16_000, return_tensors="pt").input_features
    with torch.inference_mode():
        expected = reference(features, decoder_input_ids=tokens[:, :-1]).logits.log_softmax(-1)
    witness = WhisperScorer(WHISPER_TINY, FP32)
    others = [Reading(witness.silence, text, "eng") for text in ("Yes.", FIRST_LINE * 2)]  # in the same batch
    _, scores, _ = witness.token_scores(
        [others[0], Reading(witness.encode(clip, padding=30), FIRST_LINE, "eng"), others[1]]
    )
    assert scores == pytest.approx(expected.gather(2, tokens[:, 1:, None])[0, 3:, 0].numpy(), abs=0.01)


def test_the_witness_tells_a_right_line_from_a_wrong_one(speech, recipe):
    witness = Models(recipe.measure).whisper()
    hearing = witness.encode(speech[:75_000])

    def gain(text):
        return score_texts(witness, [Reading(hearing, text, "eng")])[0].gain

    assert most_probable_language(hearing.languages) == "eng"
    assert gain(FIRST_LINE) > 2 > 0.3 > gain("The train to the coast leaves at noon.")


def test_the_detector_finds_speech_loud_or_faint_and_none_in_noise(tmp_path, speech, recipe):
    noise = np.random.default_rng(0).normal(size=48_000) * 0.02
    for level in (1.0, 0.02):
        with decode(str(save_audio(tmp_path / "a.wav", level * np.concatenate([noise, speech[8000:56_000]])))) as audio:
            speech_probability = VadResult.from_audio(audio, Models(recipe.measure).vad_model()).probabilities
        assert speech_probability[:90].max() < 0.5 < np.median(speech_probability[100:])


@pytest.mark.cuda
def test_cuda_is_chosen_when_present(recipe):
    assert choose_compute() == Models(recipe.measure).compute == Compute("cuda", "fp16")


def test_the_wrong_kind_of_model_is_named(recipe):
    with pytest.raises(UserError, match="not a CTC model"):
        HuggingFaceCtc(WHISPER_TINY, FP32)
    with pytest.raises(UserError, match="is a wav2vec2 model, not Whisper"):
        WhisperScorer(recipe.measure.aligner, FP32)
