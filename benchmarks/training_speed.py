"""Time a training step of OWSM v3.1 base in owsmith and ESPnet, with equal weights, batch, SpecAugment and optimiser.

The whole batch goes through in one pass in both. The first step is not timed. Memory is each process's peak.
"""

import argparse
import json
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean

import numpy as np
from owsm_models import full_windows, random_model, with_espnet
from packed import read_log, write_shard
from timing import OWSMITH, hardware

import owsmith
from owsmith.models.tokens.multitask import decoder_example
from owsmith.schemas.units import FULL_SCALE
from owsmith.trainer.data.audio import read_pcm16

STEPS = 4


def ours(work: Path, batch: int, precision: str) -> tuple[float, float]:
    """Train with owsmith. Return the mean seconds a step and the peak memory in GB."""
    options = [f"--batch-size={batch}", f"--micro-batch={batch}", f"--steps={STEPS}", f"--precision={precision}"]
    paths = [work / "corpus", "--model", work / "model", "--out", work / precision, "--recipe", work / "recipe.toml"]
    process = subprocess.Popen([*OWSMITH, "train", *paths, *options, "--device=cpu"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return mean(step["seconds"] for step in read_log(work / precision)[1:]), usage.ru_maxrss * 1024 / 1e9


def prepare(work: Path, seed: int, batch: int) -> None:
    """Write the model, and one batch both as a corpus for owsmith and as arrays for ESPnet."""
    rows, model = full_windows(seed, batch), random_model("owsm-v3.1-base")
    write_shard(work / "corpus", rows)
    owsmith.save_model(model, work / "model", "espnet")
    (work / "recipe.toml").write_text("prompt_share = 1\ntimestamp_share = 1\n")
    contexts, targets, transcripts, _ = zip(*(decoder_example(model.vocabulary, row) for row in rows), strict=True)
    texts = {"text_prev": np.array(contexts)[:, 1:-1], "text": np.array(targets)[:, :-1], "text_ctc": transcripts}
    np.savez(work / "model/batch.npz", speech=np.stack([*map(read_pcm16, rows)]) / np.float32(FULL_SCALE), **texts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--batch", type=int, default=4)
    arguments = parser.parse_args()
    print(f"{hardware()}; {arguments.batch} windows of 30 s, each with 100 tokens of text and 100 of prompt")
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor(1) as pool:  # a child's peak would start from this process's size
            pool.submit(prepare, Path(scratch), arguments.seed, arguments.batch).result()
        for precision in ("fp32", "bf16"):
            theirs = json.loads(with_espnet("time_training.py", Path(scratch, "model"), precision, STEPS))
            for name, (seconds, memory) in {
                "ESPnet": theirs,
                "owsmith": ours(Path(scratch), arguments.batch, precision),
            }.items():
                print(f"{name}, {precision}: {seconds:.2f} s a step, {memory:.2f} GB", flush=True)
