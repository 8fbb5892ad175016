"""Measure what the write stage costs after a kill and after an addition, while a reader checks the corpus.

The recordings are the tests' made-up talks, and their evidence comes from the stand-in models. The timed builds
are the real command, which finds that evidence in the cache.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from timing import OWSMITH, hardware, kill

import owsmith

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from stand_ins import Talk, stand_ins

LINES = 60  # four minutes
KILL_AT = 0.9


def add_talks(folder: Path, seeds: range) -> None:
    """Add talks to the input, and their evidence to the cache. An audit measures without writing a corpus."""
    for seed in seeds:
        Talk(seed, LINES).save(folder / f"new/talk{seed}.flac", channel_id=f"channel{seed}")
    with stand_ins():
        owsmith.audit(folder / "new", folder / "audit", evidence=folder / "evidence")
    shutil.copytree(folder / "new", folder / "raw", dirs_exist_ok=True)
    shutil.rmtree(folder / "new")


def start_build(folder: Path, name: str) -> subprocess.Popen:
    options = ["--out", folder / name, "--evidence", folder / "evidence", "--recipe", folder / "recipe.toml"]
    return subprocess.Popen(
        [*OWSMITH, "build", folder / "raw", *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def wait(build: subprocess.Popen, condition: Callable[[], bool] = lambda: False) -> float:
    """Wait until a condition holds or the build ends, and return the time."""
    while build.poll() is None and not condition():
        time.sleep(0.02)
    assert not build.returncode, "the build failed"
    return time.perf_counter()


def measure_resuming(folder: Path) -> None:
    launched, build = time.perf_counter(), start_build(folder, "unbroken")
    began = wait(build, (folder / "unbroken/.owsmith/staged").exists)
    stage = wait(build) - began

    build = start_build(folder, "killed")
    deadline = wait(build, (folder / "killed/.owsmith/staged").exists) + KILL_AT * stage
    wait(build, lambda: time.perf_counter() > deadline)
    assert not (folder / "killed/manifest.json").exists(), "it had published already: run this again"
    kill(build.pid)
    relaunched = time.perf_counter()
    resumed = wait(start_build(folder, "killed")) - relaunched
    rest = resumed - (began - launched)
    print(f"Before the first window is cut: {began - launched:.1f} s. From there to the end: {stage:.1f} s.")
    print(f"After a kill at {KILL_AT:.0%}, the command takes {resumed:.1f} s: {rest / stage:.0%} of that stage.")
    print("The same files:", owsmith.read_manifest(folder / "killed") == owsmith.read_manifest(folder / "unbroken"))


def measure_adding(folder: Path, seeds: range) -> None:
    def shards() -> set[str]:
        return {file.path for file in owsmith.read_manifest(folder / "unbroken").files if file.kind == "parquet"}

    add_talks(folder, seeds)
    before, build, problems = shards(), start_build(folder, "unbroken"), []
    while build.poll() is None:
        problems.append(owsmith.verify(folder / "unbroken"))
    wait(build)
    print(f"Adding 1% writes {len(shards() - before)} shards, and removes {len(before - shards())} of {len(before)}.")
    print(f"Meanwhile {sum(map(bool, problems))} of {len(problems)} calls of verify found a problem.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--talks", type=int, default=100)
    arguments = parser.parse_args()
    print(hardware())
    first, count = 10**6 * arguments.seed, arguments.talks
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "recipe.toml").write_text("[output]\nshard_megabytes = 5\n")
        add_talks(Path(scratch), range(first, first + count))
        measure_resuming(Path(scratch))
        measure_adding(Path(scratch), range(first + count, first + count + count // 100))
