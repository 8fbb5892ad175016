"""Measure what adapting the universal aligner adds on the `dialogue` suite, and what it costs, by the sample's size."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import mean

import pyarrow.parquet as pq
from timing import OWSMITH, hardware, timed
from trial import script


def report(folder: Path, minutes: float) -> None:
    """Build the suite with a sample of this size, and print its time, its scores and the aligner's error rate."""
    out, recipe = folder / f"corpus-{minutes}", folder / "recipe.toml"
    recipe.write_text(f"[measure]\nadaptation_minutes = {minutes}\n")
    timing = timed(*OWSMITH, "build", folder / "raw", "--out", out, "--recipe", recipe)
    seconds = sum(video["duration"] for video in json.loads((folder / "truth.json").read_bytes()).values())
    scores = json.loads(
        subprocess.run([*script("score.py"), folder, out, "--json"], capture_output=True, check=True).stdout
    )
    lines = pq.read_table(out / "ledger/lines").to_pylist()
    char_error = mean(line["char_error"] for line in lines if line["window_id"])
    figures = ", ".join(f"{name} {scores['all'][name]:.2%}" for name in ("label error", "segment error", "yield"))
    print(f"{minutes} min: CER of kept lines {char_error:.1%}, {figures}; {timing.against(seconds)}", flush=True)
    print("   ", ", ".join(f"{name} {row['yield']:.0%}" for name, row in scores.items() if name.startswith("wrapped")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--minutes", type=float, nargs="+", default=[0, 3, 10, 60])
    arguments = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([*script("dialogue.py"), scratch, f"--seed={arguments.seed}", "--limit=21"], check=True)
        for size in arguments.minutes:
            report(Path(scratch), size)
