"""The tiny presets learn ten minutes of real speech from nothing, through the commands that users type."""

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path

from packed import librispeech, write_shard
from speech import clip_rows
from timing import OWSMITH, hardware, timed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, required=True, help="chooses the chapters")
parser.add_argument("--models", nargs="+", default=["owsm-tiny", "owsm-ctc-tiny"])
arguments = parser.parse_args()
groups = sorted({row["group"] for row in clip_rows() if row["set"] == "librispeech-dev-clean"})
rows, seconds = [], 0.0
for row in librispeech(groups=random.Random(arguments.seed).sample(groups, len(groups))):
    if seconds >= 600:
        break
    rows, seconds = [*rows, row], seconds + row["duration"]
print(f"{hardware()}; {len(rows)} windows, {seconds / 60:.1f} min")

with tempfile.TemporaryDirectory() as work:
    write_shard(corpus := Path(work, "corpus"), rows)
    for model in arguments.models:
        timing = timed(
            *OWSMITH, "train", corpus, "--model", model, "--out", run := Path(work, model), "--device", "cpu"
        )
        report = json.loads(subprocess.check_output([*OWSMITH, "evaluate", run, corpus, "--json"]))
        print(
            f"{model}: CER {report['cer']:.2%}, WER {report['wer']:.2%}; {timing.seconds:.0f} s, {timing.peak_gigabytes:.1f} GB"
        )
