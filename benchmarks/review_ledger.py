"""Time `owsmith review` on a huge ledger: its start, each kind of query, and its peak memory."""

import argparse
import json
import re
import subprocess
import time
from pathlib import Path
from urllib.request import urlopen

from audit_ledger import enlarge
from timing import OWSMITH, hardware

import owsmith
from owsmith.run_demo import copy_sample

QUERIES = [
    "tables/lines",
    "tables/lines?search=the",
    "tables/lines?search=Middle+Ages",
    "tables/lines?search=nowhere+in+the+ledger",
    "tables/lines?search=video57-123",
    "tables/lines?reason=mismatch&sort=score",
    "tables/lines?channel=UC-1234&language=eng",
    "tables/lines?min_score=0.5&max_score=0.999&sort=score&descending=true&page=20",
    "tables/lines?sort=channel_id",
    "tables/lines?sort=language",
    "tables/recordings?search=video57&sort=duration",
    "tables/channels?sort=lost_seconds&descending=true",
    "recording?id=video57-123",
]


def ask(address: str, query: str) -> tuple[dict, float]:
    """Return the server's answer to a query, and the seconds that it took."""
    started = time.perf_counter()
    with urlopen(f"{address}api/{query}") as response:
        return json.load(response), time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the corpus; one that is there is reused")
    parser.add_argument("--lines", type=int, default=10_000_000)
    arguments = parser.parse_args()
    print(hardware())
    raw, corpus = arguments.folder / "raw", arguments.folder / "corpus"
    if not corpus.exists():
        copy_sample(raw)
        owsmith.build(raw, corpus)
        enlarge(corpus, arguments.lines, lines_per_recording=100, channels=20_000)
    started = time.perf_counter()
    with subprocess.Popen([*OWSMITH, "review", corpus, "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            overview, _ = ask(address, "overview")
            print(
                f"The overview of {overview['recordings']:,} recordings came at {time.perf_counter() - started:.1f} s"
            )
            print(f"A search while the lines are loaded took {ask(address, QUERIES[3])[1]:.2f} s")
            while not ask(address, "overview")[0]["is_loaded"]:
                time.sleep(0.2)
            print(f"The lines were in memory at {time.perf_counter() - started:.1f} s")
            for query in [*QUERIES, "spot-check"]:
                print(f"{ask(address, query)[1]:.2f} s  {query}")
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
            print(f"Peak memory: {int(peak[1]) * 1024 / 1e9:.2f} GB")
        finally:
            server.terminate()
