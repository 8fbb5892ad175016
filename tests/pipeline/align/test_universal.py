"""Test the universal aligner that ships with the package, with Whisper's real encoder."""

import json
import shutil

import numpy as np
import pytest
from layouts import speech
from support import ledger, load_audio, rows, sample_file, save_audio

import owsmith
from owsmith import UserError
from owsmith.models import hub
from owsmith.models.precision import Compute
from owsmith.models.scoring.ctc_aligner import load_aligner
from owsmith.pipeline.align.emissions import Emissions
from owsmith.pipeline.align.lattice import LetterFrames
from owsmith.pipeline.align.path_cost import path_cost
from owsmith.pipeline.align.stretched_words import without_stretched_words
from owsmith.pipeline.measure.models import Models

UNIVERSAL = "owsmith:universal"


@pytest.fixture(scope="module")
def universal_recipe(recipe):
    return recipe.changed(measure={"aligner": UNIVERSAL}, splits={"dev": 0, "test": 0})


@pytest.mark.model_free
def test_a_close_second_costs_little_and_speech_without_text_costs_much():
    def cost(*frames):
        """Return the cost of the one letter 1 on the second frame. The columns are the blank and two letters."""
        emissions = Emissions.from_log_probabilities(np.log(np.array(frames, np.float32)))
        letters = LetterFrames(np.array([1]), np.array([2]))
        return path_cost(emissions, np.arange(3), np.array([1]), [1], letters, range(len(frames)))

    blank, letter, close_second, other = (0.98, 0.01, 0.01), (0.01, 0.98, 0.01), (0.1, 0.4, 0.5), (1e-9, 1e-9, 1)
    assert cost(blank, letter, blank) == (0, 0, (0,), (0, 0), (1,))
    assert cost(blank, close_second, blank).worst == pytest.approx(np.log(0.5 / 0.4), abs=1e-3)
    assert cost(blank, letter, other, other) == (24, 24, (0,), (0, 24), (1,))
    assert cost(other, letter, *[blank] * 30, other) == (24, 12, (0,), (12, 12), (1,))


@pytest.mark.model_free
@pytest.mark.parametrize(
    ("starts", "expected"),
    [
        ([0, 40, 44, 48, 52, 90], [39, 40, 44, 48, 52, 53]),
        ([0, 4, 8, 48, 52, 56], [0, 4, 8, 48, 52, 56]),  # the jump lies between the two words
        ([100, 104, 108, 112, 116, 150], [100, 104, 108, 112, 116, 150]),  # a drawn-out sound
    ],
)
def test_a_first_or_last_word_does_not_reach_across_other_speech(starts, expected):
    letters, other_speech = LetterFrames(np.array(starts), np.array(starts) + 1), np.array([20, 25, 70, 75])
    assert without_stretched_words(letters, [3, 3], other_speech).starts.tolist() == expected


def test_it_gives_a_distribution_for_each_frame_of_a_clip_of_any_length(universal_recipe):
    model = Models(universal_recipe.measure).aligner("eng")
    samples = np.resize(speech("bread")[0], 480_000)
    for length in (0, 100, 320, 16_001, 480_000):
        log_probabilities = model.log_probabilities(samples[:length])
        assert log_probabilities.shape == (length // 320, len(model.symbols))
        assert np.exp(log_probabilities).sum(1) == pytest.approx(1, abs=1e-4)
    assert not model.log_probabilities(np.zeros(80_000, np.float32)).argmax(1).any()


def test_only_a_language_that_it_has_learnt_changes_its_output(universal_recipe):
    models, samples = Models(universal_recipe.measure), speech("bread")[1][0].samples
    unknown, also_unknown, english = (models.aligner(code).log_probabilities(samples) for code in ("und", "zul", "eng"))
    assert np.array_equal(unknown, also_unknown) and not np.allclose(unknown, english)


@pytest.mark.model_free
@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", b"half", "is damaged"),
        ("ctc_head.json", b"{", "is damaged"),
        ("ctc_head.json", json.dumps({"format_version": 99}).encode(), "later owsmith"),
    ],
)
def test_a_head_that_cannot_be_read_is_refused_and_has_another_version(tmp_path, file, content, message):
    folder = shutil.copytree(hub.fetch(UNIVERSAL), tmp_path / "head")
    assert hub.version(str(folder)) == hub.version(UNIVERSAL)
    (folder / file).write_bytes(content)
    assert hub.version(str(folder)) != hub.version(UNIVERSAL)
    with pytest.raises(UserError, match=message):
        load_aligner(str(folder), Compute("cpu", "fp32"))


def test_a_build_with_it_alone_drops_the_wrong_lines_and_times_words_as_wav2vec2_does(
    sample, corpus, tmp_path, universal_recipe
):
    (raw := tmp_path / "raw").mkdir()
    for name, captions in (("bread", "bread"), ("tides", "tides"), ("bicycle", "bread")):
        save_audio(raw / f"{name}.wav", load_audio(sample_file(sample, name, "webm")))
        shutil.copy(sample_file(sample, captions, "vtt"), raw / f"{name}.en.vtt")
    owsmith.build(raw, tmp_path / "out", recipe=universal_recipe)
    assert ledger(tmp_path / "out")["bicycle"]["reason"] in ("mismatch", "not_spoken")

    def kept_words(folder):
        lines = [line for line in rows(folder / "ledger/lines") if line["recording_id"] in ("bread", "tides")]
        return {line["text"]: [word["start"] for word in line["words"]] for line in lines if line["window_id"]}

    actual, expected = kept_words(tmp_path / "out"), kept_words(corpus)
    assert actual.keys() <= expected.keys() and len(actual) >= len(expected) - 1
    assert np.median(np.abs(np.concatenate([np.subtract(actual[text], expected[text]) for text in actual]))) < 0.05
