"""Compare the time to list a folder of captioned files with the time to list them when each is named."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from timing import hardware

import owsmith


def seconds_to_build(inputs: list[Path], out: Path) -> float:
    """Time a build that ends once it has listed its inputs and written its ledger, since nothing is licensed."""
    began = time.perf_counter()
    try:
        owsmith.build(inputs, out)
    except owsmith.UserError as error:
        if "unlicensed" not in str(error):
            raise
    return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=3000)
    count = parser.parse_args().files
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        raw = Path(scratch, "raw")
        raw.mkdir()
        (raw / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
        files = [raw / f"{number}.wav" for number in range(count)]
        for file in files:
            soundfile.write(file, np.zeros(1600), 16_000)
            file.with_suffix(".txt").write_text("Some words.")
        seconds_to_build(files[:1], Path(scratch, "warm-up"))
        for name, inputs in (("their folder", [raw]), ("each file", files)):
            print(f"{count} files, naming {name}: {seconds_to_build(inputs, Path(scratch, name)):.1f} s")
