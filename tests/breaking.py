"""Break a build that adds to a corpus, at a place that a seed picks, and see that it ends as an unbroken one does.

As a script, it tries many seeds: python tests/breaking.py FIRST COUNT
"""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import owsmith
from owsmith.run_demo import copy_sample

KINDS = ("killed worker", "killed driver", "storage error", "full disk", "truncated evidence", "Ctrl-C")
FORMATS = ["parquet", "shar"]


class Rig:
    """Only the builds that get a fault, and one that counts the places for faults, need a process of their own."""

    def __init__(self, folder):
        self.folder, self.raw = folder, folder / "raw"
        copy_sample(self.raw)
        earlier = shutil.copytree(self.raw, folder / "earlier", ignore=shutil.ignore_patterns("Stars*"))
        owsmith.build(earlier, folder / "old", formats=FORMATS, workers=1)
        out, counter = shutil.copytree(folder / "old", folder / "unbroken"), folder / "unbroken.count"
        done = self.build(out, ["none", 0, str(counter)])
        assert not done.returncode, done.stderr
        self.expected, uses = owsmith.read_manifest(out), counter.read_text()
        # The places at which each kind can strike. faults/sitecustomize.py explains the letters.
        self.places = dict.fromkeys(KINDS, len(uses))
        self.places |= {"full disk": uses.lower().count("w"), "killed worker": sum(map(str.isupper, uses))}

    def build(self, out, fault=None):
        options = "--out", out, "--format", ",".join(FORMATS), "--workers", "1"
        command = [sys.executable, "-m", "owsmith", "build", self.raw, *options]
        paths = os.pathsep.join([str(Path(__file__).parent / "faults"), *filter(None, [os.environ.get("PYTHONPATH")])])
        changes = {"PYTHONPATH": paths, "FAULT": json.dumps(fault)} if fault else {}
        return subprocess.run(
            command, env=os.environ | changes, capture_output=True, text=True, timeout=300, check=False
        )

    def try_seed(self, seed):
        kind, chance = KINDS[seed % len(KINDS)], random.Random(seed)
        out = shutil.copytree(self.folder / "old", self.folder / str(seed))
        at, counter = chance.randint(1, self.places[kind]), self.folder / f"{seed}.count"
        if kind == "truncated evidence":
            for file in chance.sample(sorted(out.glob("evidence/*/*")), at := chance.randint(1, 2)):
                file.write_bytes(file.read_bytes()[: chance.randrange(file.stat().st_size)])
            first = self.build(out)
        else:
            first = self.build(out, [kind, at, str(counter)])
            assert counter.stat().st_size >= at, "the fault never came"
        assert "Traceback" not in first.stderr, first.stderr
        assert not first.returncode or kind not in ("killed worker", "truncated evidence"), first.stderr
        assert first.returncode or kind not in ("killed driver", "Ctrl-C"), "the build did not stop"
        if kind == "full disk" or (out / "manifest.json").exists():
            assert owsmith.verify(out) == {}
        if first.returncode:
            owsmith.build(self.raw, out, formats=FORMATS, workers=1)
        # The manifest has each file's checksum.
        assert owsmith.read_manifest(out) == self.expected and owsmith.verify(out) == {}
        return f"seed {seed}: {kind} at {at}; {'resumed' if first.returncode else 'went on'}; the same files"


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as conftest.py does
    first_seed, count = map(int, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(2) as pool:
        rig = Rig(Path(scratch))
        seeds = range(first_seed, first_seed + count)
        futures = [pool.submit(rig.try_seed, seed) for seed in seeds]
        for seed, future in zip(seeds, futures, strict=True):
            print(f"seed {seed} FAILED: {future.exception()!r}" if future.exception() else future.result(), flush=True)
        sys.exit(any(future.exception() for future in futures))
