"""How work is shared out among GPUs, containers and a cluster's tasks, and how it is counted."""

import json
import os
import time
from collections import Counter

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from stand_ins import Talk

from owsmith.io.progress import Progress
from owsmith.pipeline.ingest import text_sources
from owsmith.pipeline.ingest.archives import split_archive
from owsmith.pipeline.ingest.discover import find_inputs
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.pipeline.ingest.transforms import ListRecordings, _unless_cached
from owsmith.pipeline.measure.transforms import Measure
from owsmith.pipeline.runtime import counters, machine
from owsmith.pipeline.runtime.clusters import executor_cores
from owsmith.pipeline.runtime.pool import Pool
from owsmith.schemas.recording import Recording


@pytest.mark.parametrize(
    ("cgroups", "limits"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "1000"}),
        ("0::/", {"memory.max": "1000"}),
        ("7:cpu,cpuacct:/x\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "1000"}),
    ],
)
def test_memory_is_the_least_that_any_cgroup_allows(cgroups, limits, tmp_path):
    (tmp_path / "cgroup").write_text(cgroups)
    assert machine.memory_bytes(tmp_path / "cgroup", tmp_path) > 2**30
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert machine.memory_bytes(tmp_path / "cgroup", tmp_path) == 1000


def test_workers_are_dealt_out_among_the_visible_gpus(monkeypatch):
    monkeypatch.setattr(machine, "_gpu_memory", lambda: (24 * 2**30,) * 4)
    monkeypatch.setattr(machine, "cpu_count", lambda: 96)
    monkeypatch.setattr(machine, "memory_bytes", lambda: 2**40)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert (machine.default_workers(), machine.default_workers(may_use_gpu=False)) == (36, 64)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1, 3")
    pool = Pool(2)
    try:
        gpus = [pool._call_worker(worker, os.getenv, "CUDA_VISIBLE_DEVICES") for worker in range(2)]
    finally:
        pool.close()
    assert gpus == ["1", "3"] and machine.default_workers() == 18


def test_an_executor_takes_only_its_own_cores():
    assert executor_cores(["--job_server_jvm_properties=-Dspark.executor.cores=4"]) == 4 and not executor_cores([])


def test_a_large_archive_makes_several_tasks_whatever_the_order():
    recordings = [Recording(str(number), "", "") for number in range(2000)]

    def tasks(items, seconds):
        return {item.id: key for key, item in split_archive(("a.tar", items), lambda item: item, lambda _: seconds)}

    sizes = Counter(tasks(recordings, 60).values())
    assert len(sizes) == 9 and max(sizes.values()) < 300 and tasks(recordings[::-1], 60) == tasks(recordings, 60)
    assert len(set(tasks(recordings, 1).values())) == 1


def test_the_parts_of_a_manifest_give_each_entry_once(tmp_path, monkeypatch):
    lines = [json.dumps({"audio_filepath": f"{number}.wav", "text": "Yes.", "duration": 1}) for number in range(50)]
    (tmp_path / "manifest.jsonl").write_text("\n".join([*lines, "{broken"]))
    (manifest,) = (found for found in find_inputs(str(tmp_path)) if isinstance(found, ManifestFile))
    monkeypatch.setattr(text_sources, "_BYTES_PER_PART", 1000)
    parts = [
        list(text_sources.read_once((key, [part]), False)) for key, part in text_sources.key_manifest_parts(manifest)
    ]
    whole = list(text_sources.read_once(("", [manifest]), False))
    entries = sorted(pair for pair in whole if pair[1])
    assert (len(parts), len(entries)) == (3, 51) and sorted(
        pair for part in parts for pair in part if pair[1]
    ) == entries


def test_hours_are_counted_in_beams_metrics_and_a_retry_measures_nothing_again(measured, recipe, tmp_path, monkeypatch):
    for seed in range(2):
        Talk(seed).save(tmp_path / f"raw/{seed}.wav")
    # The runner tries each task twice, as Spark does when an executor is lost with its results.
    monkeypatch.setattr("owsmith.pipeline.ingest.transforms.cluster_context", lambda: True)
    monkeypatch.setattr(
        "owsmith.pipeline.ingest.transforms._unless_cached",
        lambda *arguments, files: [_unless_cached(*arguments, files=files) for _ in range(2)][1],
    )
    with beam.Pipeline(FnApiRunner()) as pipeline:
        _ = pipeline | ListRecordings([tmp_path / "raw"], recipe) | Measure(recipe, tmp_path / "evidence")
    counts = {each.key.metric.name: each.committed for each in pipeline.result.metrics().query()["counters"]}
    assert counts == {"seconds_listed": 25, "seconds_measured": 25, "seconds_failed": 0}
    assert sorted(measured) == ["0.wav", "1.wav"]


def test_the_driver_shows_the_sum_of_the_harnesses_counts(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(counters, "_INTERVAL_SECONDS", 0.03)
    for _ in range(2):
        harness = counters._HarnessCounts(str(tmp_path))
        for name, seconds in (("listed", 3600), ("measured", 900), ("failed", 180)):
            harness.add(name, seconds)
    shown, deadline = "", time.monotonic() + 20
    with counters.showing_progress(str(tmp_path), Progress(shown=True)):
        while "Measured 0.50 of 2.00 h; 0.10 h failed" not in shown and time.monotonic() < deadline:
            shown += capsys.readouterr().err
    assert "Measured 0.50 of 2.00 h; 0.10 h failed" in shown
