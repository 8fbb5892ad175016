"""Bad rooms, single wrong words, half-wrong lines and far voices, on the demo's sample."""

import string
from types import SimpleNamespace

import numpy as np
import pytest
from support import load_audio, rows, sample_file, save_audio

import owsmith
from owsmith.models.vad.speech_regions import VAD_FRAME_SECONDS, VadResult
from owsmith.pipeline.align.aligner import Aligner, align_track_lines
from owsmith.pipeline.align.boundaries import find_boundaries
from owsmith.pipeline.align.emissions import Emissions, GreedyHypothesis, confident_frames
from owsmith.pipeline.text.competing_hypotheses import competing_hypotheses
from owsmith.pipeline.text.split_lines import cues_to_lines
from owsmith.schemas.recording import Cue, Span


def write_track(path, cues):
    def stamp(seconds):
        return f"00:{seconds:06.3f}"

    path.write_text("WEBVTT\n\n" + "".join(f"{stamp(a)} --> {stamp(b)}\n{text}\n\n" for (a, b), text in cues))


@pytest.fixture(scope="module")
def bread(sample):
    cues = owsmith.read_captions(sample_file(sample, "bread", "vtt")).cues
    return load_audio(sample_file(sample, "bread", "webm")), [
        (cue.span, owsmith.clean_text(cue.text).text) for cue in cues
    ]


@pytest.fixture(scope="module")
def built(bread, tmp_path_factory):
    (audio, cues), raw = bread, tmp_path_factory.mktemp("hard")
    rng = np.random.default_rng(0)
    echo = np.append(1, rng.normal(size=8000) * np.exp(-np.arange(8000) / 1200) * 0.06)
    wet = np.fft.irfft(np.fft.rfft(audio, 2**20) * np.fft.rfft(echo, 2**20))[: len(audio)]
    wet = (wet / wet.std() + rng.normal(size=len(wet)) / 3) / 20
    slipped = [(cues[0][0], cues[0][1].replace(" deal ", " loss ")), *cues[1:]]
    merged = [(Span(cues[0][0].start, cues[1][0].end), f"{slipped[0][1]} {cues[1][1]}"), *cues[2:]]
    for name, sound, track in (
        ("hall", wet, cues[:2] + cues[3:]),
        ("slip", audio, slipped),
        ("merged", audio, merged),
    ):
        save_audio(raw / f"{name}.wav", sound)
        write_track(raw / f"{name}.en.vtt", track)
    recipe = owsmith.load_recipe().changed(dedup={"enabled": False}, splits={"dev": 0, "test": 0})
    owsmith.build(raw, raw / "corpus", recipe=recipe, workers=2)
    lines = rows(raw / "corpus/ledger/lines")
    return {name: [line for line in lines if line["recording_id"] == name] for name in ("hall", "slip", "merged")}


def test_in_a_hall_right_lines_are_kept_and_none_takes_in_speech_that_has_no_caption(bread, built):
    missing, kept = bread[1][2][0], [line for line in built["hall"] if line["window_id"]]
    assert np.median([line["char_error"] for line in kept]) > 0.25, "the room must be a hard one"
    assert len(kept) >= len(built["hall"]) - 1
    assert all(min(line["end"], missing.end) - max(line["start"], missing.start) < 0.5 for line in kept)


def test_a_line_is_dropped_for_a_word_that_both_models_dispute(built):
    first, *rest = built["slip"]
    assert first["reason"] == "mismatch" and first["witness_rival"] > 9
    assert first["rule"] == "likely_wrong" and "loss" in first["disputed_words"] and len(first["disputed_words"]) <= 2
    assert {line["reason"] for line in rest} == {None}


def test_whisper_scores_the_wrong_line_and_not_all_the_right_ones(built):
    assert {line["witness_gain"] is None for line in built["slip"] if line["reason"]} == {False}
    assert any(line["witness_gain"] is None for line in built["slip"])


def test_the_right_part_of_a_long_line_is_kept(bread, built):
    first, second, *_ = built["merged"]
    assert (first["reason"], second["reason"], second["text"]) == ("mismatch", None, bread[1][1][1])


@pytest.mark.parametrize(
    ("label", "hypothesis", "expected"),
    [
        ("We went up the hill, slowly.", "we went down the hill slowly", ["We went down the hill, slowly."]),
        ("Of course know him.", "of course i know him", ["Of course i know him."]),
        ("Went home now.", "we went home", ["Went home.", "We Went home now."]),
        ("Ask Hurstwood for 2 of Mr. Lee's.", "ask hearstwood for two of mister lee's", []),
    ],
)
def test_a_competing_hypothesis_differs_in_one_place_and_by_more_than_spelling(label, hypothesis, expected):
    assert competing_hypotheses(label, hypothesis, "eng") == expected


def test_confident_frames_follow_the_posteriors_within_a_recording():
    logits = np.random.default_rng(0).normal(size=(3000, 27)).astype(np.float32)
    logits[np.arange(3000), np.arange(3000) % 27] += np.repeat([12, 3, 12], 1000)
    emissions = Emissions.from_log_probabilities(logits)
    confident = confident_frames(emissions, GreedyHypothesis.from_emissions(emissions, 0, np.arange(27)))
    assert confident[:900].all() and not confident[1000:2000].any() and confident[2100:].all()


TIMES = np.arange(0, 6, VAD_FRAME_SECONDS)


def between_two_lines(levels, letters, speech=0.4, has_high_error_rate=False):
    """Return the boundaries of lines at 0 to 2 s and 4 to 6 s, at 0 dB, and the uncaptioned speech between them."""
    vad = VadResult(speech + 0 * TIMES, np.where((TIMES > 2) & (TIMES < 4), levels, 0.0) - 20)
    lines = [Span(0, 2), Span(4, 6)]
    return find_boundaries(lines, [None] * 2, np.array(letters), vad, 6, lambda _: True, has_high_error_rate)


def sound(start, end, decibels):
    return np.where((start < TIMES) & (end > TIMES), decibels, -45)


@pytest.mark.parametrize(
    ("levels", "letters", "is_speech"),
    [
        (sound(2.9, 3.3, -20), [3.0, 3.2], False),
        (sound(2.9, 3.3, -3), [3.0, 3.2], True),
        (sound(2.5, 3.5, -20), [2.6, 3.0, 3.4], True),
        (-12 + 4 * np.sin(30 * TIMES), [2.6, 3.0, 3.4], False),
        (-5 + 4 * np.sin(30 * TIMES), [2.6, 3.0, 3.4], True),
    ],
)
def test_only_a_brief_far_voice_or_quieter_babble_counts_as_background(levels, letters, is_speech):
    assert bool(between_two_lines(levels, letters)[1]) == is_speech


def test_with_a_high_error_rate_a_line_takes_in_the_sound_beside_it_and_a_stray_letter():
    (first, second), uncaptioned = between_two_lines(sound(2.3, 2.6, 0), [2.4], has_high_error_rate=True)
    assert 2.6 < first.span.end < 2.8 and second.span.start == pytest.approx(3.8) and not uncaptioned


@pytest.mark.parametrize(("speech_end", "is_clean"), [(2.5, False), (3.5, True)])
def test_with_a_high_error_rate_a_line_is_not_cut_off_from_a_word_that_may_be_its_own(speech_end, is_clean):
    is_speech = (speech_end > TIMES) | (TIMES > 4)
    letters = np.arange(2.15, speech_end, 0.08)
    (first, _), uncaptioned = between_two_lines(sound(2, speech_end, 0), letters, is_speech, has_high_error_rate=True)
    assert uncaptioned and first.clean_end == is_clean


@pytest.mark.parametrize(
    ("label", "clean_start", "clean_end"),
    [
        ("the roof was thatched with grass", True, True),
        ("roof was thatched with", True, True),
        ("shed with grass", False, True),
        ("the roof was thaw", True, False),
    ],
    ids=["whole", "right words in unbroken speech", "a wrong first word", "a wrong last word"],
)
def test_no_window_is_cut_inside_a_word_that_a_wrong_one_fits_a_part_of(label, clean_start, clean_end):
    symbols = ["<pad>", "|", *string.ascii_lowercase]
    spoken = [symbols.index(letter) for letter in "the|ro|of|was|thatched|with|grass"]
    columns = np.pad(np.stack([spoken, np.zeros_like(spoken)], 1).ravel(), 50)
    emissions = Emissions.from_log_probabilities(12 * np.eye(len(symbols), dtype=np.float32)[columns])
    model = SimpleNamespace(symbols=symbols, blank=0, frame_samples=320)
    aligner = Aligner(emissions, VadResult(0.4 + 0 * TIMES, 0 * TIMES - 20), model)
    (line,) = align_track_lines(cues_to_lines([Cue(label, None)]), "eng", aligner).lines
    assert (line.alignment.clean_start, line.alignment.clean_end) == (clean_start, clean_end)
