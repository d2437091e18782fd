"""The agent class. The loop, the model's key and the journal stay on the host, and only commands go to Harbor."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field

from treadle import __version__
from treadle.agent.api import open_agent
from treadle.agent.result import Result
from treadle.bridge import run_blocking
from treadle.config.keys import secret_values
from treadle.config.layers import Config
from treadle.config.sources import Layer, Spec, environment_layer
from treadle.core import events as e
from treadle.core.cancel import Cancel
from treadle.core.errors import TreadleError
from treadle.core.providers import KEY_VARIABLES
from treadle.core.secrets import Secrets
from treadle.core.state import replay
from treadle.formats.atif import to_atif
from treadle.formats.files import indented
from treadle.frontends.harbor.environment import HarborEnvironment
from treadle.models.factory import make_model

USER = "harbor"

# Nobody approves a trial's calls, so the tools and servers in the user's own file, which run on the host, stay out.
_DEFAULTS = {"agent.finish": "submit", "agent.tools": None, "agent.docs": None, "mcp": None, "environment": None}


class Options(AgentOptions):
    config: str | dict[str, Any] | list[str | dict[str, Any]] = Field(
        default=[], description="What treadle's -c takes: a YAML file, a profile or key=value, or a list of them."
    )


class TreadleAgent(BaseAgent):
    capabilities = AgentCapabilities(atif=True, reasoning_effort=True)
    options_model = Options
    _record: tuple[str, list[e.Event]] | None = None  # the latest run's session and events

    @staticmethod
    def name() -> str:
        return "treadle"

    def version(self) -> str:
        return __version__

    async def setup(self, environment: BaseEnvironment) -> None:
        """Nothing is installed in the environment."""

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        """Harbor ends a trial that is out of time by cancelling this, which stops the running command."""
        specs, cancel = self._specs(), Cancel()
        config = Config(specs)
        shell = HarborEnvironment(environment, config.settings.environment)

        def work() -> Result:
            model = make_model(config.settings.model, config.variables | self.extra_env)
            with closing(open_agent(model=model, environment=shell, config=specs, user=USER, mode="yolo")) as agent:
                agent.config.secrets = Secrets([*config.secrets.values, *secret_values({}, self.extra_env)])
                try:
                    return agent.run(instruction, cancel=cancel)
                finally:
                    self._record = agent.session.name, agent.events()

        result = await run_blocking(work, cancel)
        if result.status in ("ModelError", "EnvironmentLost"):  # not the model's failure at the task
            raise TreadleError(f"{result.status}: {result.text}")

    def _specs(self) -> list[Spec]:
        given = self.options.config
        flags = {"model.model_name": self.model_name, "model.reasoning_effort": self.options.reasoning_effort}
        exported = {name: value for name, value in self.extra_env.items() if name not in KEY_VARIABLES}
        return [
            _DEFAULTS,
            environment_layer(self.extra_env),
            *(given if isinstance(given, list) else [given]),
            {key: value for key, value in flags.items() if value},
            Layer("--ae", {"environment": {"env": exported}}, stored=False),
        ]

    def populate_context_post_run(self, context: AgentContext) -> None:
        """Harbor calls this however the run ended, once it has copied the environment's own logs over `logs_dir`."""
        if not self._record:
            return
        (session, events), self._record = self._record, None
        state = replay(events)
        spent, ended = state.spent, state.turn.ended
        context.n_input_tokens, context.n_output_tokens = spent.usage.input_tokens, spent.usage.output_tokens
        context.n_cache_tokens, context.cost_usd = spent.usage.cache_read_tokens, spent.cost
        context.rollout_details = _rollouts(events)
        context.metadata = {"exit_status": ended and ended.status, "session": session}
        # Commands can leave a link in this folder. It is replaced, and never followed.
        self.logs_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self.logs_dir, delete=False) as draft:
            draft.write(indented(to_atif(events, session)))
        Path(draft.name).replace(self.logs_dir / "trajectory.json")


def _rollouts(events: Sequence[e.Event]) -> list[Any] | None:
    """Each kind of token detail that the server gave for every call."""
    calls = [event.sampled or e.Sampled() for event in events if isinstance(event, e.ModelReply)]
    details: dict[str, list[Any]] = {
        "prompt_token_ids": [call.prompt_token_ids for call in calls],
        "completion_token_ids": [call.token_ids for call in calls],
        "logprobs": [call.logprobs for call in calls],
    }
    whole = {name: values for name, values in details.items() if values and None not in values}
    return [whole] if whole else None
