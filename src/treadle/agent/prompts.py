"""Renders what the model is shown, from the user's templates or in our own words."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from treadle.config.layers import Config
from treadle.config.templates import has_markup, render
from treadle.core import wording
from treadle.core.errors import ConfigError
from treadle.core.events import Image, Json, ModelReply, ToolSpec, TurnStarted
from treadle.core.text import shorten
from treadle.environments.base import Environment
from treadle.journal.session import Session
from treadle.models.factory import action_regex, format_hint
from treadle.workspace.instructions import project_instructions


class Prompts:
    def __init__(self, config: Config, session: Session, variables: Mapping[str, str]) -> None:
        """`variables` are those of the commands' environment."""
        self._config, self._session, self._environment_variables = config, session, variables
        self._agent, self._model = config.settings.agent, config.settings.model
        self._opening = f"{self._agent.system_template or ''}\n{self._agent.instance_template or ''}"
        self._check()

    def _check(self) -> None:
        """Try each template on the kinds of input that it will meet, before anything is paid for."""
        self._render("agent.system_template")
        self._render("agent.instance_template")
        if self._model.observation_template:
            for output, code, remark in (("", 0, ""), ("long " * 20_000, -1, "Stopped.")):
                self._observation(output, code, remark)
        for reply in (ModelReply(), ModelReply(stop="cut")):
            self._complaint(reply, "")
        try:
            if self._model.multimodal_regex and re.compile(self._model.multimodal_regex).groups != 2:
                raise re.error("it needs two groups, for the type and the address")
        except re.error as error:
            raise ConfigError(f"model.multimodal_regex is not usable: {error}.") from None

    @property
    def finish(self) -> Literal["answer", "submit"]:
        """A prompt that teaches the marker expects a submission."""
        return self._agent.finish or ("submit" if wording.MARKER in self._opening else "answer")

    def system(self, tools: tuple[ToolSpec, ...], environment: Environment | None, task: str) -> str:
        own = self._render("agent.system_template", task=task)
        parts = [own if own is not None else wording.CODING_SYSTEM if environment else wording.GENERAL_SYSTEM]
        if self.finish == "submit" and wording.MARKER not in self._opening:
            parts.append(wording.HOW_TO_SUBMIT)
        elif self.finish == "answer" and own is None:
            parts.append(wording.HOW_TO_ANSWER)
        if (regex := action_regex(self._model)) and not re.search(regex, self._opening, re.DOTALL):
            parts.append(format_hint(self._model, tools))
        if self._agent.project_instructions and environment and environment.folder:
            parts.append(project_instructions(Path(environment.folder)))
        return "\n\n".join(filter(None, parts))

    def turn(self, task: str, images: Sequence[Image], read_only: bool) -> TurnStarted:
        """The instance template wraps a session's first task. Later inputs go as they are."""
        is_first = not self._session.state.next_context.instructions
        text = (self._render("agent.instance_template", task=task) if is_first else None) or task
        if pattern := self._model.multimodal_regex:
            images = [*images, *(Image(url.strip()) for kind, url in re.findall(pattern, text) if "image" in kind)]
            text = re.sub(pattern, "[image]", text)
        if read_only:
            text += f"\n\n{wording.ONLY_A_QUESTION}"
        return TurnStarted(task, text if text != task else None, tuple(images), read_only)

    def observe(self, output: str, exit_code: int, remark: str) -> str | None:
        """None asks for the plain form. A template that fails on this output must not cost the result."""
        with suppress(ConfigError):
            if text := self._observation(output, exit_code, remark):
                return shorten(text, self._agent.max_result_chars)
        return None

    def reword(self, reply: ModelReply, complaint: str) -> str:
        with suppress(ConfigError):
            return self._complaint(reply, complaint) or complaint
        return complaint

    def _observation(self, output: str, exit_code: int, remark: str) -> str | None:
        fields = {"output": output, "returncode": exit_code, "exception_info": remark}
        return self._render("model.observation_template", output=fields)

    def _complaint(self, reply: ModelReply, complaint: str) -> str | None:
        return self._render(
            "model.format_error_template",
            error=complaint,
            actions=[call.arguments for call in reply.calls],
            has_tool_calls=bool(reply.calls),
            finish_reason="length" if reply.stop == "cut" else "tool_calls" if reply.calls else "stop",
        )

    def _render(self, key: str, **values: Any) -> str | None:
        section, name = key.split(".")
        template = getattr(getattr(self._config.settings, section), name)
        if template is None:
            return None
        # Progress in the system prompt would change it from turn to turn, and lose the cache.
        turn = self._session.state.turn if section == "model" else None
        progress = {
            "n_model_calls": turn.steps if turn else 0,
            "model_cost": turn.spent.known_cost if turn else 0.0,
            "elapsed_seconds": int(turn.seconds) if turn else 0,
        }
        return render(key, template, {**self._constants, **progress, **values} if has_markup(template) else {})

    @cached_property
    def _constants(self) -> Json:
        import platform

        settings = self._config.to_publish()
        is_local = self._config.settings.environment.environment_class == "local"
        return {
            **(self._environment_variables if is_local else {}),
            **platform.uname()._asdict(),
            **settings["model"],
            **settings["environment"],
            **settings["agent"],
            "cwd": settings["environment"]["cwd"] or str(self._session.folder),
            "task": "",
        }
