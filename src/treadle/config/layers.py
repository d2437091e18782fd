"""Puts the layers in order, and decides what of them a session remembers."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.config import addresses
from treadle.config.keys import is_secret, load_variables, secret_values
from treadle.config.schema import Settings, to_settings
from treadle.config.sources import Layer, Spec, environment_layer, read_file, read_spec, user_file
from treadle.core.events import Json
from treadle.core.merging import merge
from treadle.core.secrets import Secrets
from treadle.core.settings import APPROVAL_KEYS
from treadle.models.credentials import key_variables

_NEVER_STORED = {"agent": (*APPROVAL_KEYS, "output_path", "confirm_exit"), "run": ("task",)}


class Config:
    """The user's file, the environment, the session's stored settings, then each spec: later over earlier."""

    def __init__(self, specs: Sequence[Spec] = (), stored: Json | None = None) -> None:
        given, stored = [read_spec(spec) for spec in specs], dict(stored or {})
        last_addresses = stored.pop("addresses", {})
        if _model_name(_merged(given)) not in (None, _model_name(stored)):
            stored.pop("model", None)
            last_addresses = {}
        self.variables = load_variables()
        self.variables |= addresses.missing_variables(last_addresses, self.variables)
        general = [read_file(user_file())] if user_file().exists() else []
        general.append(environment_layer(self.variables))
        own = [Layer("session", stored), *given]
        chosen = _model_name(_merged([*general, *own]))
        own = [_fit_for_model(layer, chosen) for layer in own]
        layers = [*(_fit_for_model(layer, chosen) for layer in general), *own]
        self.layers = [*addresses.missing_layers(last_addresses, layers), *layers]
        self.layers += _taught_format(to_settings(_merged(self.layers)))
        self.values = _merged(self.layers)
        self.settings: Settings = to_settings(self.values)
        self.key_variables = key_variables(self.settings.model)
        self.secrets = Secrets(secret_values(self.values, self.variables, self.key_variables))
        self._own = _merged([layer for layer in own if layer.stored])

    def to_store(self) -> Json:
        """The session's own layers and its model, less keys and whatever belongs to one run."""
        model = self.settings.model
        chosen = {"model": {"model_name": model.model_name}}
        chosen["addresses"] = addresses.addresses_in_force(model, self.variables)
        own = merge(self._own, chosen if model.model_name else {})
        for section, keys in _NEVER_STORED.items():
            own[section] = {key: value for key, value in (own.get(section) or {}).items() if key not in keys}
        stored: Json = _without_secrets(msgspec.to_builtins(own, enc_hook=str), self.secrets)
        return {section: keys for section, keys in stored.items() if keys != {}}

    def to_publish(self) -> Json:
        """Every setting in force, less keys, for trajectories and templates."""
        published: Json = _without_secrets(msgspec.to_builtins(self.settings, enc_hook=str), self.secrets)
        return published


def _fit_for_model(layer: Layer, chosen: Any) -> Layer:
    """A price or a window beside another model's name is that model's. So is a key, unless it has an address."""
    if _model_name(layer.values) in (None, chosen):
        return layer
    model = layer.values["model"]
    foreign = ("price", "context_window", *([] if model.get("base_url") else ["api_key"]))
    return replace(layer, values=layer.values | {"model": {k: v for k, v in model.items() if k not in foreign}})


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
