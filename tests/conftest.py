import os

import pytest
from hypothesis import settings
from support.runner import Runner

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """No test sees the developer's settings, sessions, keyring or keys."""
    for name in list(os.environ):
        if name.startswith(("TREADLE_", "MSWEA_")) or name.endswith(("_API_KEY", "_BASE_URL", "_API_BASE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TREADLE_HOME", str(tmp_path / "home" / "treadle"))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")


@pytest.fixture
def cli(tmp_path):
    runner = Runner(tmp_path)
    yield runner
    runner.close()


@pytest.fixture(params=["chat", "responses", "messages"])
def protocol(request):
    return request.param
