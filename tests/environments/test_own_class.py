import pytest
from support.endpoint import Endpoint, Reply, bash, in_order

from treadle.core.errors import ConfigError
from treadle.environments.factory import make_environment
from treadle.environments.settings import EnvironmentSettings

OWN = """
from treadle import Environment

class Echo(Environment):
    def __init__(self, greeting, cwd="unset"):
        self.words = f"{greeting} in {cwd}"

    def run(self, command, sink, cancel):
        sink(f"{self.words}: {command}".encode())
        return 0
"""


def test_a_class_is_loaded_by_its_path_and_given_its_settings(cli):
    (cli.root / "mine.py").write_text(OWN)
    cli.extra_env = {"PYTHONPATH": str(cli.root)}
    given = "environment.options.greeting=hello", "environment.cwd=/far", "environment.timeout=5"
    with Endpoint(in_order(bash("ls"), Reply("Done."))) as endpoint:
        done = cli.run(endpoint, [*cli.task_args(*given), "--environment-class", "mine:Echo"])
        refused = cli.run(endpoint, [*cli.task_args(), "--environment-class", "mine:Echo"])
    assert done.code == 0 and endpoint.requests[1].results == ["hello in /far: ls"]
    assert refused.code == 2 and "environment.options" in refused.stderr


@pytest.mark.parametrize(
    ("name", "words"), [("dokcer", "Did you mean 'docker'"), ("json:dumps", "Subclass"), ("no.such", "Cannot load")]
)
def test_a_wrong_name_is_explained(name, words, tmp_path):
    with pytest.raises(ConfigError, match=words):
        make_environment(EnvironmentSettings(environment_class=name), folder=tmp_path, variables={}, hidden=[])
