"""Test how the universal aligner is adapted to a corpus: the sample, the stored heads and the folds."""

import random
import shutil
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import load_audio, rows, sample_file, save_audio

import owsmith
from owsmith.io.audio import decode
from owsmith.models.checkpoints.ctc_head import deserialise_heads
from owsmith.models.vad.speech_regions import VadResult
from owsmith.pipeline.align.aligner import Aligner, align_track_lines
from owsmith.pipeline.align.folds import fold_of, held_out_emissions
from owsmith.pipeline.blocklist.store import Takedowns, add_takedowns
from owsmith.pipeline.measure.adapt import adapt_heads
from owsmith.pipeline.measure.adaptation_sample import SampleRecordings, sampled_seconds
from owsmith.pipeline.measure.adapted_heads import AdaptedHeads
from owsmith.pipeline.measure.cache import EvidenceCache
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.tracks import read_tracks
from owsmith.schemas.recording import CaptionFile, Recording

TALKS = {"bread": "vtt", "tides": "vtt", "bicycle": "srt"}


def recordings_of(durations):
    return [Recording(f"r{at}", "", "", duration=seconds, digest=f"d{at}") for at, seconds in enumerate(durations)]


@pytest.mark.model_free
@given(st.lists(st.floats(1, 5000), min_size=1, max_size=60), st.integers())
def test_the_sample_is_bounded_and_does_not_depend_on_how_the_runner_divides_the_work(durations, seed):
    combine, recordings, rng = SampleRecordings(3600), recordings_of(durations), random.Random(seed)
    expected = combine.apply(recordings)
    accumulators = [combine.create_accumulator() for _ in range(3)]
    for recording in rng.sample(recordings, len(recordings)):
        at = rng.randrange(3)
        accumulators[at] = combine.add_input(accumulators[at], recording)
    assert combine.extract_output(combine.merge_accumulators(accumulators)) == expected
    seconds = sum(sampled_seconds(expected, 3600))
    assert seconds < 7200 and (seconds >= 3600 or len(expected) == len(recordings))


@pytest.fixture
def trained_on(monkeypatch):
    """Replace the training, and return the list of the samples that it is given."""
    samples = []

    def train(language, excerpts, settings):
        samples.append([recording.id for recording, _ in excerpts])
        return repr(samples[-1]).encode()

    monkeypatch.setattr("owsmith.pipeline.measure.adapt.adapt_heads", train)
    return samples


@pytest.mark.model_free
def test_heads_are_reused_until_the_sample_has_grown_fourfold_or_they_are_damaged(tmp_path, recipe, trained_on):
    cache = EvidenceCache.in_folder(tmp_path, recipe.measure)

    def path_for(minutes):
        return AdaptedHeads(cache).find_or_train(("ces", recordings_of([60] * minutes)))[1]

    assert path_for(2) == "" and not trained_on
    first = path_for(5)
    assert first and path_for(19) == path_for(1) == first and len(trained_on) == 1
    second = path_for(20)
    assert second != first and len(trained_on) == 2
    with open(second, "ab") as file:
        file.write(b"damage")
    assert path_for(20) == second and len(trained_on) == 3
    (recording,) = recordings_of([60])
    assert len({cache.recording_path(replace(recording, adapted_heads=path)) for path in ("", first, second)}) == 3


@pytest.mark.model_free
def test_a_recording_that_was_taken_down_is_not_trained_on(tmp_path, recipe, trained_on):
    listed = add_takedowns(str(tmp_path), Takedowns({}, frozenset({"gone"})))
    first, *rest = recordings_of([100] * 3)
    heads = AdaptedHeads(EvidenceCache.in_folder(tmp_path, recipe.measure), listed)
    heads.find_or_train(("ces", [replace(first, channel_id="gone"), *rest]))
    assert trained_on == [["r1", "r2"]]


@pytest.fixture(scope="module")
def universal_recipe(recipe):
    return recipe.changed(measure={"aligner": "owsmith:universal"}, splits={"dev": 0, "test": 0})


def test_a_line_is_judged_by_the_head_that_did_not_learn_it(sample, universal_recipe):
    talks = []
    for name, suffix in TALKS.items():
        track = CaptionFile(str(sample_file(sample, name, suffix)), "eng")
        talks.append(Recording(name, str(sample_file(sample, name, "webm")), name, tracks=(track,)))
    broken = replace(talks[0], id="broken", path=talks[0].tracks[0].path)
    weights = adapt_heads("eng", [(talk, 600) for talk in (broken, *talks)], universal_recipe.measure)
    models, captions = Models(universal_recipe.measure), read_tracks(talks[0])[0].lines
    aligner = models.aligner("eng")
    with decode(talks[0].path) as audio:
        vad = VadResult.from_audio(audio, models.vad_model())
        encoder_pass, heads = models.encoder_pass(audio, vad), deserialise_heads(weights, aligner.head_config)
        shipped, *by_head = (encoder_pass.emissions(aligner, head) for head in (None, *heads))

    def errors(emissions):
        lines = align_track_lines(captions, "eng", Aligner(emissions, vad, aligner)).lines
        return np.array([line.alignment.char_error if line.alignment else 1 for line in lines])

    folds, by_fold = [fold_of(line.text) for line in captions], [errors(each) for each in by_head]
    unseen, learnt = np.choose(folds, by_fold), np.choose(folds, by_fold[::-1])
    judged = errors(held_out_emissions(deepcopy(shipped), by_head, captions, "eng", vad, aligner))
    assert learnt.mean() < unseen.mean() - 0.03 and learnt.mean() < errors(shipped).mean()
    assert judged == pytest.approx(unseen, abs=0.03)


@pytest.mark.slow
def test_builds_adapt_to_the_same_heads_and_a_later_build_reuses_them(sample, tmp_path, universal_recipe):
    (raw := tmp_path / "raw").mkdir()

    def add_copies(number):
        for name, suffix in TALKS.items():
            samples = load_audio(sample_file(sample, name, "webm"))
            save_audio(raw / f"{name}{number}.wav", samples / number)
            shutil.copy(sample_file(sample, name, suffix), raw / f"{name}{number}.en.{suffix}")

    def build(name, workers):
        owsmith.build(raw, tmp_path / name, recipe=universal_recipe, workers=workers)
        files = (tmp_path / name / "evidence").rglob("*.*")
        return {file.name: file.stat().st_mtime_ns for file in files}

    add_copies(1), add_copies(2)
    first = build("one", 1)
    assert sum(name.endswith(".safetensors") for name in first) == 1
    assert build("two", 2).keys() == first.keys()
    assert rows(tmp_path / "one/data") == rows(tmp_path / "two/data") != []
    add_copies(3)
    later = build("one", 2)
    assert first.items() <= later.items() and sum(name.endswith(".safetensors") for name in later) == 1
