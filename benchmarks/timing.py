"""Time a whole command, and watch the memory of each of its processes."""

import platform
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

SHARED = Path(__file__).resolve().parents[2] / "shared"
OWSMITH = [sys.executable, "-m", "owsmith"]


class Timing(NamedTuple):
    """Holds the wall-clock time and the peak resident memory of a command."""

    seconds: float
    peak_gigabytes: float  # of the largest process
    total_gigabytes: float  # of all at once
    largest: str  # its name

    def against(self, audio_seconds: float) -> str:
        """Describe the time, the speed relative to real time, and the peak memory."""
        return f"{self.seconds:.0f} s, {audio_seconds / self.seconds:.1f}x real time, {self.peak_gigabytes:.2f} GB"


def timed(*command: object) -> Timing:
    """Run a command, sampling its memory five times a second. Exit if it fails."""
    began, peak, total = time.perf_counter(), (0, ""), 0
    process = subprocess.Popen([str(part) for part in command], stdout=subprocess.DEVNULL)
    root = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            sizes = [(member.memory_info().rss, member.name()) for member in [root, *root.children(recursive=True)]]
            peak, total = max(peak, *sizes), max(total, sum(size for size, _ in sizes))
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    if process.returncode:
        sys.exit(f"{command} failed")
    return Timing(time.perf_counter() - began, peak[0] / 1e9, total / 1e9, peak[1])


def kill(pid: int) -> int:
    """Kill a process and its descendants, as when a machine is lost. Return how many there were."""
    family = []
    with suppress(psutil.NoSuchProcess):
        family = [root := psutil.Process(pid), *root.children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    return len(family)


def hardware() -> str:
    """Describe this machine's CPU."""
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(": ")[2] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return f"{psutil.cpu_count()} cores of {names[0] if names else platform.processor()}"
