import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import load_audio, sample_file
from torchaudio.functional import forced_align

from owsmith import read_captions
from owsmith.pipeline.align import lattice
from owsmith.pipeline.align.aligner import CONFIDENT_COSTS
from owsmith.pipeline.align.alphabet import Alphabet
from owsmith.pipeline.align.band import find_band
from owsmith.pipeline.align.cue_offsets import estimate_cue_offsets
from owsmith.pipeline.align.emissions import Emissions, GreedyHypothesis
from owsmith.pipeline.align.lattice import Costs, align_lines
from owsmith.pipeline.align.spoken_line import SpokenLine
from owsmith.pipeline.measure.models import Models

LETTERS = np.arange(27, dtype=np.int32)
PLAIN_CTC = Costs(max_letter=1e6, max_blank=1e6, max_gap=1e6, skip=1e6, silence=0, off_time=0)


def frame_labels(aligned, lines, frames):
    labels = np.zeros(frames, int)
    for letters, line in zip(aligned, lines, strict=True):
        for start, end, letter in zip(letters.starts, letters.ends, line, strict=True):
            labels[start:end] = letter
    return labels


def reference_labels(log_probabilities, lines):
    targets = torch.from_numpy(np.concatenate(lines))[None]
    return forced_align(torch.from_numpy(log_probabilities)[None], targets)[0][0].numpy()


def random_lines(rng, count):
    return [rng.integers(1, 27, rng.integers(15, 50)).astype(np.int32) for _ in range(count)]


def simulate_emissions(rng, lines):
    """Return the emissions of a model that misses 3% of frames, and the frame of each line's first letter."""
    labels, starts = [], []
    for line in lines:
        labels += [0] * rng.integers(3, 30)
        starts.append(len(labels))
        labels += [label for letter in line for label in (letter, 0, 0)]
    logits = rng.normal(size=(len(labels), 27)).astype(np.float32)
    logits[np.arange(len(labels)), labels] += np.where(rng.random(len(labels)) < 0.03, 1, 10)
    return Emissions.from_log_probabilities(logits), starts


def align_in_band(emissions, lines, cue_frames=None):
    cue_frames = np.full(len(lines), np.nan) if cue_frames is None else cue_frames
    band = find_band(GreedyHypothesis.from_emissions(emissions, 0, LETTERS), lines, len(emissions.columns), cue_frames)
    return align_lines(emissions, LETTERS, lines, [CONFIDENT_COSTS], band), band


def assert_aligned_at(aligned, starts):
    assert [letters is None for letters in aligned] == [start is None for start in starts]
    assert all(abs(letters.starts[0] - start) <= 30 for letters, start in zip(aligned, starts, strict=True) if letters)


@given(st.integers(0, 10**6), st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=6), min_size=1, max_size=5))
def test_with_nothing_skipped_the_path_is_torchaudios(seed, lines):
    lines, rng = [np.array(line, np.int32) for line in lines], np.random.default_rng(seed)
    frames = 2 * sum(map(len, lines)) + int(rng.integers(0, 20))
    log_probabilities = torch.from_numpy(3 * rng.normal(size=(frames, 5))).float().log_softmax(1).numpy()
    aligned = align_lines(Emissions.from_log_probabilities(log_probabilities), LETTERS[:5], lines, [PLAIN_CTC])
    assert (frame_labels(aligned, lines, frames) == reference_labels(log_probabilities, lines)).all()


def test_on_speech_the_default_costs_give_torchaudios_path(sample, recipe):
    model = Models(recipe.measure).aligner("eng")
    alphabet, output = (
        Alphabet(model.symbols),
        model.log_probabilities(load_audio(sample_file(sample, "stars", "webm"))),
    )
    cues = read_captions(sample_file(sample, "stars", "vtt")).cues
    lines = [alphabet.encode(SpokenLine.from_label(cue.text, "eng", alphabet).letters) for cue in cues]
    aligned = align_lines(Emissions.from_log_probabilities(output), alphabet.letter_of_column, lines, [CONFIDENT_COSTS])
    by_letter = np.stack(
        [output[:, alphabet.letter_of_column == n].max(1) for n in range(alphabet.letter_of_column.max() + 1)], 1
    )
    assert (frame_labels(aligned, lines, len(output)) == reference_labels(by_letter, lines)).mean() > 0.995


@settings(max_examples=25)
@given(st.integers(0, 10**6))
def test_unspoken_lines_are_skipped_and_unwritten_speech_is_passed_over(seed):
    rng = np.random.default_rng(seed)
    spoken = random_lines(rng, 30)
    emissions, starts = simulate_emissions(rng, spoken)
    captioned = []
    for line, start in zip(spoken, starts, strict=True):
        fault = rng.random()
        captioned += [] if fault < 0.2 else [(line, start)] + [(random_lines(rng, 1)[0], None)] * (fault > 0.8)
    aligned, _ = align_in_band(emissions, [line for line, _ in captioned])
    assert_aligned_at(aligned, [start for _, start in captioned])


@pytest.mark.slow
def test_a_long_recording_recovers_from_whole_chapters_of_error_in_a_narrow_band():
    rng = np.random.default_rng(1)
    spoken = random_lines(rng, 1500)
    emissions, starts = simulate_emissions(rng, spoken)
    captioned = random_lines(rng, 300) + spoken[:500] + random_lines(rng, 400) + spoken[500:900] + spoken[1300:]
    misleading_times = np.linspace(0, len(emissions.columns), len(captioned))
    for cue_frames in (None, misleading_times):
        aligned, band = align_in_band(emissions, captioned, cue_frames)
        assert_aligned_at(aligned, [None] * 300 + starts[:500] + [None] * 400 + starts[500:900] + starts[1300:])
        assert np.median(band.high - band.low) < 40


def test_a_recording_that_loops_is_followed_by_its_caption_times():
    rng = np.random.default_rng(2)
    lines = random_lines(rng, 40) * 15
    emissions, starts = simulate_emissions(rng, lines)
    assert_aligned_at(align_in_band(emissions, lines, np.array(starts, float))[0], starts)


def test_times_far_past_the_end_are_no_guide():
    rng = np.random.default_rng(5)
    lines = random_lines(rng, 40) * 8
    emissions, starts = simulate_emissions(rng, lines)
    assert_aligned_at(align_in_band(emissions, lines, np.array(starts) + 1_800_000.0)[0], starts)


def test_the_path_is_the_same_in_small_blocks(monkeypatch):
    rng = np.random.default_rng(3)
    lines = random_lines(rng, 80)
    emissions, _ = simulate_emissions(rng, lines[:30] + lines[40:])

    def starts():
        return [letters and letters.starts.tolist() for letters in align_in_band(emissions, lines)[0]]

    whole = starts()
    monkeypatch.setattr(lattice, "_BLOCK_CELLS", 20_000)
    assert starts() == whole


def test_a_line_that_is_said_twice_goes_where_its_caption_is():
    rng = np.random.default_rng(4)
    (line,) = random_lines(rng, 1)
    emissions, starts = simulate_emissions(rng, [line, line])
    for start in starts:
        times = np.array([[start - 2, start + 3 * len(line)]], float)
        assert (
            abs(align_lines(emissions, LETTERS, [line], [CONFIDENT_COSTS], expected_frames=times)[0].starts[0] - start)
            < 5
        )


def test_more_letters_than_frames_is_no_error():
    emissions = Emissions.all_blank(3, 0)
    assert align_lines(emissions, LETTERS, [LETTERS[1:]], [CONFIDENT_COSTS]) == [None]


def test_cue_offsets_follow_an_offset_a_drift_and_an_edit():
    spoken = np.arange(0, 600, 3.0)[:, None] + (0, 2.5)
    cues = spoken * 1.04 + 5 + 20 * (spoken[:, :1] > 300)
    aligned_times = spoken.copy()
    aligned_times[::9] = np.nan
    aligned_times[4::20] += 40
    assert (np.abs(cues + estimate_cue_offsets(cues, aligned_times)[:, None] - spoken) < 0.4).mean() > 0.9
    assert np.isnan(estimate_cue_offsets(np.random.default_rng(0).permutation(cues), spoken)).all()
