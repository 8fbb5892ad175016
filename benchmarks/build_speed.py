"""Time whole builds of long recordings, of many short clips and of the demo's sample, on a GPU if there is one.

For a GPU's figure, give ten hours or more: uv run benchmarks/build_speed.py --seed N --hours 10
"""

import argparse
import random
import tempfile
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import soundfile
import torch
from speech import chapters, clip_rows, read_samples
from timing import OWSMITH, hardware, timed

from owsmith.run_demo import copy_sample
from owsmith.schemas.units import SAMPLE_RATE

MAX_CLIP_SECONDS = 5


def save(path: Path, samples: np.ndarray, text: str, rng: random.Random) -> float:
    """Save a recording with its text, at a level of its own so that no two files are alike. Return its seconds."""
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path.with_suffix(".flac"), samples * rng.uniform(0.5, 1), SAMPLE_RATE)
    path.with_suffix(".en.txt").write_text(text)
    return len(samples) / SAMPLE_RATE


def speed_of(folder: Path, name: str, seconds: float) -> float:
    """Build a folder, keeping the copies, and return the hours of audio per hour."""
    timing = timed(
        *OWSMITH, "build", folder / name, "--out", folder / f"{name}-corpus", "--recipe", folder / "recipe.toml"
    )
    print(f"{name}, {seconds / 3600:.2f} h: {timing.against(seconds)}", flush=True)
    return seconds / timing.seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--hours", type=float, default=1, help="of LibriSpeech's chapters, which repeat after 2.7")
    parser.add_argument("--clips", type=int, default=3000)
    arguments = parser.parse_args()
    print(hardware(), torch.cuda.get_device_name() if torch.cuda.is_available() else "and no GPU")
    rng, long_seconds = random.Random(arguments.seed), 0.0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "recipe.toml").write_text("[dedup]\nenabled = false\n")
        for number, chapter in enumerate(cycle(chapters(arguments.seed, 60 * arguments.hours))):
            if long_seconds >= 3600 * arguments.hours:
                break
            long_seconds += save(folder / f"long/{number}", chapter.samples, chapter.text, rng)
        rows = [
            row for row in clip_rows() if row["set"] == "librispeech-dev-clean" and row["duration"] <= MAX_CLIP_SECONDS
        ]
        rng.shuffle(rows)
        clips = enumerate(islice(cycle(rows), arguments.clips))
        short_seconds = sum(
            save(folder / f"short/{number}", read_samples(row), row["text"], rng) for number, row in clips
        )
        long_speed = speed_of(folder, "long", long_seconds)
        print(f"Short clips run at {speed_of(folder, 'short', short_seconds) / long_speed:.2f} times that speed.")
        copy_sample(folder / "sample")
        print(
            f"The demo's sample: {timed(*OWSMITH, 'build', folder / 'sample', '--out', folder / 'built').seconds:.1f} s"
        )
        print(f"The demo: {timed(*OWSMITH, 'demo', '--out', folder / 'demo').seconds:.1f} s")
