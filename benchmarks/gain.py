"""Break down the speed-up over the trial's baseline, one optimisation at a time, on one core, without start-up."""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from random import Random
from unittest.mock import patch

from timing import SHARED, hardware

import owsmith
from owsmith.pipeline.filter.judge import judge_lines
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.recording import measure_recording
from owsmith.schemas.recording import CaptionFile, Recording

sys.path.insert(0, str(SHARED / "trial"))
import baseline
import make

CONDITIONS = ["interludes", "wrong"]


def time_stage(name: str, work: Callable[[Path], object], files: list[Path], previous_seconds: float | None) -> float:
    """Time `work` on all the files, and print the speed-up over `previous_seconds`."""
    began = time.perf_counter()
    for file in files:
        work(file)
    seconds = time.perf_counter() - began
    print(
        f"{name}: {seconds:.1f} s" + (f", {previous_seconds / seconds:.2f} times as fast" if previous_seconds else ""),
        flush=True,
    )
    return seconds


def ours(precision: str) -> Callable[[Path], object]:
    """Load the models, and return a function that measures and filters the recording of one info.json file."""
    recipe = owsmith.load_recipe().changed(measure={"precision": precision, "device": "cpu"})
    models = Models(recipe.measure)
    models.aligner("eng"), models.whisper(), models.universal_aligner("eng")  # loaded before the clock starts

    def work(info: Path) -> object:
        (track,), name = info.parent.glob(f"{info.name.split('.')[0]}.en.*"), info.name.split(".")[0]
        (media,) = set(info.parent.glob(f"{name}.*")) - {info, track}
        recording = Recording(name, str(media), media.name, tracks=(CaptionFile(str(track), "eng"),), language="eng")
        return judge_lines(measure_recording(recording, recipe.measure, {}), recipe)

    return work


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    rng = Random(parser.parse_args().seed)
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        make.write(islice(make.english_suite(rng, schedule=CONDITIONS), len(CONDITIONS)), Path(scratch), rng)
        files = sorted(Path(scratch).glob("raw/*.info.json"))
        baseline.load_models()
        last = time_stage("The baseline", baseline.windows_of, files, None)
        with (
            patch("owsmith.pipeline.align.acoustic_model._MIN_SKIPPED_SILENCE_SECONDS", math.inf),
            patch("owsmith.pipeline.measure.line_scores.MIN_TRUSTED_FRACTION", math.inf),
            patch("owsmith.pipeline.measure.second_aligner._DOUBTFUL_ABOVE_LOG_RATIO", -math.inf),
        ):
            last = time_stage("Our algorithm, in fp32, with nothing skipped", ours("fp32"), files, last)
        last = time_stage("Skipping silence, music and the lines that are not in doubt", ours("fp32"), files, last)
        time_stage("In int8 or int7", ours("auto"), files, last)
