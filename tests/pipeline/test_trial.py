"""Real speech with planted faults: a few recordings of each of the trial's suites."""

import json
import subprocess
import sys

import pytest

import owsmith


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "limit", "most_error", "least_yield"), [("other", 2, 0.02, 0.85), ("identity", 6, 0.01, 0.85)]
)
def test_trial(shared_data, tmp_path, suite, limit, most_error, least_yield):
    def script(name, *arguments):
        command = [sys.executable, shared_data.parent / "trial" / name, tmp_path, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, check=True).stdout

    script("make.py", "--suite", suite, "--seed", 7, "--limit", limit)
    owsmith.build(tmp_path / "raw", tmp_path / "corpus")
    figures = json.loads(script("score.py", tmp_path / "corpus", "--json"))["all"]
    assert figures["label error"] <= most_error
    assert figures["yield"] >= least_yield
    assert (figures["faults"], figures["twice"]) == (0, 0)
