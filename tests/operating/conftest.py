import pytest


@pytest.fixture
def cli(cli):
    """With no key in the environment, and no keyring."""
    cli.extra_env |= {
        "OPENAI_API_KEY": "",
        "ANTHROPIC_API_KEY": "",
        "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
    }
    return cli


@pytest.fixture
def home(cli):
    folder = cli.home / "treadle"
    folder.mkdir()
    return folder
