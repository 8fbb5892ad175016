"""Time what `train`, `evaluate` and a job do to a manifest of short clips before any model hears them."""

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

from curation_data import shared_clips, write_manifest
from timing import hardware

from owsmith.io.progress import Progress
from owsmith.jobs.state import stamp_listed_audio, stamp_paths
from owsmith.trainer.data.datasets import Dataset
from owsmith.trainer.data.packed_dataset import PackedDataset


@contextmanager
def timed(name: str) -> Iterator[None]:
    began, began_cpu = time.perf_counter(), time.process_time()
    yield
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - began_cpu
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name}: {seconds:.1f} s ({cpu_seconds:.1f} s of CPU), peak {gigabytes:.2f} GB", flush=True)


def linked_clips(folder: Path, count: int) -> list[dict]:
    """Return `count` clips, each of which is a link of its own to a shared one."""
    originals = [clip for clip in shared_clips("speech") if "start" not in clip]
    folder.mkdir()
    clips = []
    for number, clip in enumerate(islice(cycle(originals), count)):
        os.symlink(clip["path"], link := folder / f"{number}{Path(clip['path']).suffix}")
        clips.append(clip | {"path": str(link)})
    return clips


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packed", type=int, default=2000, help="clips to list and pack")
    parser.add_argument("--listed", type=int, default=100_000, help="clips to list only")
    arguments = parser.parse_args()
    print(hardware())
    for count in (arguments.packed, arguments.listed):
        with tempfile.TemporaryDirectory() as scratch:
            clips = linked_clips(Path(scratch, "clips"), count)
            manifest = str(write_manifest(Path(scratch, "clips.jsonl"), clips))
            print(f"{count:,} clips, {sum(clip['duration'] for clip in clips) / 3600:.1f} hours")
            with timed("  a job's check that its build is up to date"):
                stamp_paths([manifest]), stamp_listed_audio(manifest, {}, "/no folder")
            with timed("  listing"):
                packed = PackedDataset(Dataset.open(manifest), f"{scratch}/packed", Progress(False))
            if count == arguments.packed:
                with timed("  packing"):
                    packed.shards()
