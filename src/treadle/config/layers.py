"""Puts the layers in order, and decides what of them a session remembers."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import msgspec

from treadle.config.keys import is_secret, load_variables, secret_values
from treadle.config.schema import Settings, to_settings
from treadle.config.sources import Layer, Spec, environment_layer, read_file, read_spec, user_file
from treadle.core.events import Json
from treadle.core.merging import merge
from treadle.core.secrets import Secrets

_NEVER_STORED = {"agent": ("mode", "output_path", "confirm_exit"), "run": ("task",)}


class Config:
    """The user's file, the environment, the session's stored settings, then each spec: later over earlier."""

    def __init__(self, specs: Sequence[Spec] = (), stored: Json | None = None) -> None:
        self.variables = load_variables()
        given = [read_spec(spec) for spec in specs]
        stored = dict(stored or {})
        if _model_name(_merged(given)) not in (None, _model_name(stored)):
            stored.pop("model", None)
        own = [Layer("session", stored), *given]
        general = [read_file(user_file())] if user_file().exists() else []
        self.layers = [*general, environment_layer(self.variables), *own]
        self.layers += _taught_format(to_settings(_merged(self.layers)))
        self.values = _merged(self.layers)
        self.settings: Settings = to_settings(self.values)
        self.secrets = Secrets(secret_values(self.values, self.variables))
        self._own = _merged([layer for layer in own if layer.stored])

    def to_store(self) -> Json:
        """The session's own layers and its model, less keys and whatever belongs to one run."""
        name = self.settings.model.model_name
        own = merge(self._own, {"model": {"model_name": name}} if name else {})
        for section, keys in _NEVER_STORED.items():
            own[section] = {key: value for key, value in (own.get(section) or {}).items() if key not in keys}
        stored: Json = _without_secrets(msgspec.to_builtins(own, enc_hook=str), self.secrets)
        return {section: keys for section, keys in stored.items() if keys != {}}

    def to_publish(self) -> Json:
        """Every setting in force, less keys, for trajectories and templates."""
        published: Json = _without_secrets(msgspec.to_builtins(self.settings, enc_hook=str), self.secrets)
        return published


def _taught_format(settings: Settings) -> list[Layer]:
    """A prompt that teaches mini-swe-agent's fenced blocks gets them read, whatever the model class."""
    opening = f"{settings.agent.system_template}{settings.agent.instance_template}"
    if settings.model.action_regex is not None or "```mswea_bash_command" not in opening:
        return []
    from treadle.models.actions import DEFAULT_ACTION

    return [Layer("the prompt's format", {"model": {"action_regex": DEFAULT_ACTION}})]


def _merged(layers: Sequence[Layer]) -> Json:
    return reduce(merge, (layer.values for layer in layers), {})


def _model_name(values: Json) -> Any:
    model = values.get("model")
    return model.get("model_name") if isinstance(model, Mapping) else None


def _without_secrets(value: Any, secrets: Secrets) -> Any:
    """A key is left out. An address that holds one stays, redacted, or its prompts would go to the default address."""
    if isinstance(value, dict):
        return {
            key: _without_secrets(item, secrets)
            for key, item in value.items()
            if not (isinstance(item, str) and (is_secret(key, item) or item in secrets.values))
        }
    if isinstance(value, list | tuple):
        return [_without_secrets(item, secrets) for item in value]
    return secrets.redact(value) if isinstance(value, str) else value
