"""Where a session's model was. Without this, a shell that lacks a variable would send the history to the vendor."""

from collections.abc import Mapping

from treadle.config.sources import Layer
from treadle.core.events import Json
from treadle.core.providers import PROVIDERS
from treadle.models.settings import ModelSettings

_MODEL_KEYS = ("base_url", "protocol", "auth")


def addresses_in_force(model: ModelSettings, variables: Mapping[str, str]) -> Json:
    if model.base_url:
        return {key: value for key in _MODEL_KEYS if (value := getattr(model, key))}
    return {name: variables[name] for row in PROVIDERS.values() for name in row.url_variables if name in variables}


def missing_variables(last: Json, variables: Mapping[str, str]) -> dict[str, str]:
    """The last address of each provider that has none now."""
    unset = (row.url_variables for row in PROVIDERS.values() if variables.keys().isdisjoint(row.url_variables))
    return {name: last[name] for names in unset for name in names if name in last}


def missing_layers(last: Json, layers: list[Layer]) -> list[Layer]:
    """The last `model.base_url`, unless a layer speaks of that key."""
    if "base_url" not in last or any("base_url" in (layer.values.get("model") or {}) for layer in layers):
        return []
    return [Layer("the session's last address", {"model": last})]
