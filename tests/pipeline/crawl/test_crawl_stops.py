"""Crawls that are interrupted or killed."""

import os
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import pytest
import youtube
from crawls import QUERY, contents, crawl, fetched, outcomes
from youtube import busy_site


def test_ctrl_c_ends_a_crawl_that_is_waiting(tmp_path):
    arguments = [sys.executable, youtube.__file__, "crawl", QUERY, "--out", tmp_path, "--requests-per-minute", "0.01"]
    process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
    while b"last_request" not in b"".join(file.read_bytes() for file in tmp_path.glob(".*/*-wal")):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode > 0


def killed_crawl(raw, seed, settings):
    """In a fork, since starting Python and Beam twenty times would take a minute. Returns whether it was killed."""
    if not (child := os.fork()):
        try:
            site = busy_site().install(setattr)
            youtube.die_at_random(site, seed, steps=25)
            crawl(QUERY, raw, **settings)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return bool(code)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("settings", [{"depth": 2}, {"depth": 2, "hours": 110 / 3600, "channel_hours": 50 / 3600}])
def test_a_crawl_killed_again_and_again_ends_as_an_unbroken_one(site, tmp_path, settings):
    crawl(QUERY, tmp_path / "unbroken", **settings)
    expected, kills, seed = contents(tmp_path / "unbroken"), 0, int(os.environ.get("KILL_SEED", 0))
    while kills < 20:
        raw = tmp_path / f"broken{kills}"
        while killed_crawl(raw, seed := seed + 1, settings):
            kills += 1
            actual = contents(raw)
            videos = {str(Path(name).parent) for name in actual}
            assert actual == {name: content for name, content in expected.items() if str(Path(name).parent) in videos}
            if kills >= 20:
                break
        crawl(QUERY, raw, **settings)
        assert contents(raw) == expected
        assert not list(raw.glob(".owsmith-crawl/partial/*"))
        assert {name for name, outcome in outcomes(raw).items() if outcome == "done"} == fetched(raw)
