"""Measure quality and speed on the trial in ../shared/trial and on the hard suite, beside the baseline if asked."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from timing import OWSMITH, SHARED, hardware, timed

# These two are for older CPUs, so the libraries are held to what those have.
PRECISIONS = ("fp32", "int7")
ONLY_AVX2 = ["env", "ONEDNN_MAX_CPU_ISA=AVX2", "MKL_ENABLE_INSTRUCTIONS=AVX2", "ATEN_CPU_CAPABILITY=avx2"]


def script(name: str) -> list[str]:
    """Return the command that runs one of the trial's scripts."""
    # This environment has what the scripts need, so the baseline runs on the same torch as owsmith.
    return [sys.executable, str(SHARED / "trial" / name)]


def recipe_of(name: str, folder: Path) -> Path | str:
    """Return a recipe's name as it is, or write a recipe for the CPU if `name` is a precision."""
    if name not in PRECISIONS:
        return name
    (path := folder / f"{name}.toml").write_text(f'[measure]\ndevice = "cpu"\nprecision = "{name}"\n')
    return path


def kept_lines(corpus: Path) -> dict[tuple, bool]:
    """Return whether each line is kept, by its cue and text: line numbers differ if one build splits a long line."""
    rows = pq.read_table(corpus / "ledger/lines").to_pylist()
    return {(row["recording_id"], row["caption_start"], row["text"]): bool(row["window_id"]) for row in rows}


def shard_checksums(corpus: Path) -> list[str]:
    files = json.loads((corpus / "manifest.json").read_bytes())["files"]
    return [file["sha256"] for file in files if file["kind"] == "parquet"]


def generate(folder: Path, suite: str, seed: int, limit: int | None) -> None:
    """Write a suite's input and its truth into a folder."""
    if suite in ("hard", "babble", "one_word"):
        maker = [sys.executable, str(Path(__file__).with_name("hard_trial.py")), "--suite", suite]
    elif suite == "czech":
        maker = [sys.executable, str(Path(__file__).with_name("czech_trial.py")), f"--limit={limit or 12}"]
    else:
        maker = script(f"{suite}.py") if suite in ("dialogue", "world") else [*script("make.py"), "--suite", suite]
        if limit:
            maker.append(f"--clips={limit}" if suite == "world" else f"--limit={limit}")
    subprocess.run([*maker, folder, "--seed", str(seed)], check=True)


def run_suite(folder: Path, suite: str, seed: int, systems: list[str], limit: int | None) -> None:
    """Generate a suite, then build and score it with each system. The default recipe is also rebuilt twice."""
    generate(folder, suite, seed, limit)
    seconds = sum(video["duration"] for video in json.loads((folder / "truth.json").read_bytes()).values())
    for name in systems:
        raw, out = folder / "raw", folder / Path(name).stem
        if name == "baseline":
            command = [*script("baseline.py"), raw, out]
        else:
            environment = ONLY_AVX2 if name in PRECISIONS else []
            command = [*environment, *OWSMITH, "build", raw, "--out", out, "--recipe", recipe_of(name, folder)]
        print(f"{suite}, seed {seed}, {name}: {timed(*command).against(seconds)}", flush=True)
        subprocess.run([*script("score.py"), folder, out], check=True)
        if name not in ("fp32", "baseline") and (folder / "fp32").exists():
            in_fp32, actual = kept_lines(folder / "fp32"), kept_lines(out)
            print(
                f"{sum(actual.get(line) == kept for line, kept in in_fp32.items())} of {len(in_fp32)} lines as in fp32"
            )
        if name == "default":
            print(f"{suite}, again from the evidence: {timed(*command).against(seconds)}", flush=True)
            shards, moved = shard_checksums(out), raw.rename(folder / "moved")
            print(f"{suite}, carried over with no input: {timed(*command).against(seconds)}", flush=True)
            print(f"The shards are {'the same' if shard_checksums(out) == shards else 'NOT the same'}.")
            moved.rename(raw)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--suites", nargs="+", default=["en", "other", "identity", "hard"])
    parser.add_argument("--run", nargs="+", default=["default"], help="recipes, precisions and `baseline`, in turn")
    parser.add_argument(
        "--limit", type=int, help="only so many recordings of a shared suite; in `world`, clips of each"
    )
    arguments = parser.parse_args()
    print(hardware())
    for suite in arguments.suites:
        with tempfile.TemporaryDirectory() as scratch:
            run_suite(Path(scratch), suite, arguments.seed, arguments.run, arguments.limit)
