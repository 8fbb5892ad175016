"""Dataflow's options and graph, by Beam's dry run. No connection is allowed."""

import re
import socket

import pytest
from support import DATAFLOW_OPTIONS, TESTS

import owsmith
from owsmith.pipeline.runtime.clusters import accelerator_hint, dataflow_options
from owsmith.schemas.errors import DryRun

ACCELERATOR = "beam:resources:accelerator:v1"


@pytest.fixture(autouse=True)
def no_connections(monkeypatch):
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise ConnectionRefusedError

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not attempts


@pytest.mark.parametrize("job", [owsmith.build, owsmith.audit])
def test_the_graph_passes_and_only_the_steps_with_models_ask_for_a_gpu(job, sample, tmp_path):
    with pytest.raises(DryRun) as stop:
        job(sample, tmp_path, runner="dataflow", beam_options=[*DATAFLOW_OPTIONS, "--dry_run=true"])
    options, graph = stop.value.args[0].options.get_all_options(), stop.value.args[0].proto_pipeline.components
    assert "no_use_multiple_sdk_containers" in options["experiments"]
    assert (options["disk_size_gb"], options["number_of_worker_harness_threads"]) == (200, 8)
    assert not options["dataflow_service_options"] and not options["machine_type"]  # they would overrule the hints
    on_gpu = [
        step.unique_name
        for step in graph.transforms.values()
        if step.environment_id and not step.subtransforms
        if b"install-nvidia-driver:latest" in graph.environments[step.environment_id].resource_hints[ACCELERATOR]
    ]
    assert on_gpu and all(re.search(r"Measure/(Adapt/Train|Measure/ParDo)", name) for name in on_gpu), on_gpu
    assert all(b"images/owsmith:1" in item.payload for item in graph.environments.values())
    assert any("Measure" in item.unique_name for item in graph.transforms.values())
    assert not list(tmp_path.rglob("*.parquet"))


def test_the_users_options_overrule_ours():
    beam_options = [*DATAFLOW_OPTIONS, "--worker_machine_type", "c4-standard-16", "--disk_size_gb", "80"]
    options = dataflow_options(beam_options).get_all_options()
    assert (options["machine_type"], options["disk_size_gb"]) == ("c4-standard-16", 80)
    assert options["number_of_worker_harness_threads"] == 16 and not options["resource_hints"]
    assert accelerator_hint("dataflow", DATAFLOW_OPTIONS) and not accelerator_hint("dataflow", beam_options)


@pytest.mark.parametrize(
    ("beam_options", "message"),
    [
        (DATAFLOW_OPTIONS[:2], "needs --temp_location, --sdk_container_image"),
        ([*DATAFLOW_OPTIONS, "--temp_location=/temp"], "as gs://"),
        (DATAFLOW_OPTIONS, "cannot reach"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(sample, tmp_path, beam_options, message):
    with pytest.raises(owsmith.UserError, match=message):
        owsmith.build(sample, tmp_path, runner="dataflow", beam_options=beam_options)
    assert not list(tmp_path.iterdir())


def test_the_image_has_the_beam_that_submits():
    root = TESTS.parent
    (version,) = re.findall(r"ARG BEAM=(\S+)", (root / "docker/Dockerfile").read_text())
    assert f'"apache-beam~={version}"' in (root / "pyproject.toml").read_text()
