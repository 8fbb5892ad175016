"""The batches that fill a GPU, run on the CPU."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import sample_file

from owsmith.models.precision import Compute
from owsmith.models.scoring.fixed_batches import FixedBatches
from owsmith.pipeline.measure.models import Models, torch_configured
from owsmith.pipeline.measure.recording import measure_recording
from owsmith.pipeline.runtime.spare_cores import ThreadPool
from owsmith.schemas.recording import CaptionFile, Recording


def test_waiting_calls_of_one_shape_share_a_batch_of_the_fixed_size():
    batches = []

    def double(batch):
        batches.append(batch)
        time.sleep(0.02)
        return 2 * batch

    examples = [torch.full((1 + number % 2,), number) for number in range(24)]
    with ThreadPoolExecutor(24) as threads:
        results = list(threads.map(FixedBatches(double, 4), examples))
    assert [result.tolist() for result in results] == [(2 * example).tolist() for example in examples]
    assert {batch.shape for batch in batches} == {(4, 1), (4, 2)} and len(batches) < len(examples)


def test_every_call_in_a_batch_gets_its_error():
    batches = FixedBatches(lambda batch: (time.sleep(0.02), 1 / 0), 4)
    with ThreadPoolExecutor(6) as threads:
        futures = [threads.submit(batches, torch.zeros(1)) for _ in range(6)]
    assert all(isinstance(future.exception(), ZeroDivisionError) for future in futures)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_batches_give_the_same_evidence_however_they_fill_and_nearly_that_of_single_clips(
    device, sample, recipe, monkeypatch
):
    captions = CaptionFile(str(sample_file(sample, "tides", "vtt")), "eng")
    recording = Recording("tides", str(sample_file(sample, "tides", "webm")), "tides", tracks=(captions,))

    def measure(recording):
        return measure_recording(recording, recipe.measure, {})

    with torch_configured():
        single = measure(recording)
        monkeypatch.setattr(Models, "compute", Compute(device, "fp16" if device == "cuda" else "fp32", batch_size=2))
        in_turn, (at_once,) = measure(recording), ThreadPool().map(measure, [recording], [1])
    assert in_turn == at_once
    for line, expected in zip(at_once.lines, single.lines, strict=True):
        assert bool(line.alignment) == bool(expected.alignment)
        if line.alignment:
            assert line.alignment.span == pytest.approx(expected.alignment.span, abs=0.15)
