import pytest
from support.batches import Batch
from support.containers import docker  # noqa: F401


@pytest.fixture
def batch(cli):
    return Batch(cli)
