"""Break a build with each kind of fault, and check that it ends as an unbroken one does."""

import pytest
from breaking import KINDS, Rig

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("faults"))


@pytest.mark.parametrize("seed", range(len(KINDS)), ids=KINDS)
def test_a_broken_build_ends_as_an_unbroken_one(rig, seed):
    assert rig.try_seed(seed).endswith("the same files")
