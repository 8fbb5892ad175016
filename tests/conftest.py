import gc
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from stand_ins import skip_beam_bookkeeping, stand_ins
from youtube import busy_site

import owsmith
from owsmith import cli
from owsmith.pipeline.runtime.pool import Pool
from owsmith.run_demo import copy_sample

# A shell ignores Ctrl-C in what it runs in the background, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Test files run side by side, and torch's threads would spin while they wait for one another's cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
# Beam, torch and transformers leave a million objects for each full collection to visit.
gc.set_threshold(50_000)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by markers
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared_data" in item.fixturenames:
            item.add_marker("shared")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(autouse=True)
def no_models_where_marked(request, monkeypatch):
    """Fail a test that is marked `model_free` if it asks for a pretrained model or for the corpus that they build."""
    if request.node.get_closest_marker("model_free"):
        assert "corpus" not in request.fixturenames
        monkeypatch.setattr("owsmith.models.hub.snapshot_download", lambda name, **_: pytest.fail(f"It loads {name}."))


class LastingPool(Pool):
    def close(self):
        pass


@pytest.fixture(scope="session", autouse=True)
def warm_workers():
    """Make the builds in this process share their workers, which take longer to start than most builds to run."""
    pools = {}

    def lasting(size):
        return pools.get(size) or pools.setdefault(size, LastingPool(size))

    with pytest.MonkeyPatch.context() as patch:
        for module in ("runtime.runner", "takedown.run"):
            patch.setattr(f"owsmith.pipeline.{module}.Pool", lasting)
        yield
    for pool in pools.values():
        Pool.close(pool)


@pytest.fixture(scope="session", autouse=True)
def quick_builds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("owsmith.pipeline.corpus.folder._GRACE_SECONDS", 0)
        skip_beam_bookkeeping(patch)
        yield


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not (SHARED / "data").is_dir():
        pytest.skip("../shared/data, the public speech and captions, is not beside this checkout")
    return SHARED / "data"


@pytest.fixture(scope="session")
def recipe():
    return owsmith.load_recipe()


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """Return the demo's input. Tests that change it work on a copy."""
    folder = tmp_path_factory.mktemp("demo") / "raw"
    copy_sample(folder)
    return folder


@pytest.fixture(scope="session")
def corpus(sample, tmp_path_factory, worker_id):
    """Return the demo's corpus. Each of pytest's processes builds its own, but only the first runs the models."""
    out, base = sample.parent / "corpus", tmp_path_factory.getbasetemp()
    first = (base if worker_id == "master" else base.parent) / "first-corpus"
    with FileLock(first.with_suffix(".lock")):
        if first.exists():
            shutil.copytree(first, out)
        owsmith.build(sample, out, formats=["parquet", "shar"], workers=2)
        if not first.exists():
            shutil.copytree(out, first)
    return out


@pytest.fixture
def measured():
    """Make builds use stand-in models, and yield the names of the recordings that get measured."""
    with stand_ins() as names:
        yield names


@pytest.fixture
def site(monkeypatch):
    return busy_site().install(monkeypatch.setattr)


@pytest.fixture
def run(monkeypatch, capsys):
    """Return a function that runs the CLI in this process, and returns its exit code, stdout and stderr."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["owsmith", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return command
