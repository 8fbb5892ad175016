"""Quality and speed on the trial in ../shared/trial and on our harder one, beside its baseline if asked."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import OWSMITH, SHARED, hardware, timed


def script(name: str) -> list[str]:
    # This environment has what the scripts need, so the baseline runs on the same torch as owsmith.
    return [sys.executable, str(SHARED / "trial" / name)]


def run_suite(folder: Path, suite: str, seed: int, contestants: list[str], limit: int | None) -> None:
    hard = [sys.executable, Path(__file__).with_name("hard_trial.py")]
    maker = hard if suite == "hard" else [*script("make.py"), "--suite", suite, *[f"--limit={limit}"] * bool(limit)]
    subprocess.run([*maker, folder, "--seed", str(seed)], check=True)
    seconds = sum(video["duration"] for video in json.loads((folder / "truth.json").read_bytes()).values())
    for name in contestants:
        raw, out = folder / "raw", folder / name
        command = (
            [*script("baseline.py"), raw, out]
            if name == "baseline"
            else [*OWSMITH, "build", raw, "--out", out, "--recipe", name]
        )
        print(f"{suite}, seed {seed}, {name}: {timed(*command).against(seconds)}", flush=True)
        subprocess.run([*script("score.py"), folder, out], check=True)
        if name == "default":
            print(f"{suite}, again from the evidence: {timed(*command).against(seconds)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--suites", nargs="+", default=["en", "other", "identity", "hard"])
    parser.add_argument("--run", nargs="+", default=["default"], help="recipes, and `baseline`, one after another")
    parser.add_argument("--limit", type=int, help="only so many recordings of a shared suite")
    arguments = parser.parse_args()
    print(hardware())
    for suite in arguments.suites:
        with tempfile.TemporaryDirectory() as scratch:
            run_suite(Path(scratch), suite, arguments.seed, arguments.run, arguments.limit)
