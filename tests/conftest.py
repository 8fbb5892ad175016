from pathlib import Path

import pytest
from hypothesis import settings

import owsmith
from owsmith.pipeline.demo import copy_sample

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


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
    """The demo's input. Tests that change it work on a copy."""
    folder = tmp_path_factory.mktemp("demo") / "raw"
    copy_sample(folder)
    return folder


@pytest.fixture(scope="session")
def corpus(sample):
    out = sample.parent / "corpus"
    owsmith.build(sample, out, formats=["parquet", "shar"], workers=2)
    return out
