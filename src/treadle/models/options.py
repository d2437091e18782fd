"""Folds what `model_kwargs` says in litellm's words into our own settings."""

from typing import Any

import msgspec
from msgspec import Struct

from treadle.core.errors import ConfigError
from treadle.core.events import Json
from treadle.models.settings import ModelSettings

_OUR_NAMES = {
    "api_key": "api_key",
    "api_base": "base_url",
    "base_url": "base_url",
    "timeout": "timeout",
    "num_retries": "retries",
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "max_output_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning_effort",
}
_BUILT_HERE = ("model", "messages", "input", "tools", "system", "instructions")


class Options(Struct, frozen=True):
    """The rest of litellm's own arguments, which are not fields of a request."""

    extra_headers: dict[str, str] = {}
    extra_body: Json = {}
    drop_params: bool = False
    api_version: str = ""
    custom_llm_provider: str = ""


def fold(settings: ModelSettings) -> tuple[ModelSettings, Options]:
    """Afterwards `model_kwargs` holds only fields for the request."""
    if isinstance(settings.model_kwargs, list):
        raise ConfigError("model.model_kwargs is a list, which needs model.model_class: roulette or interleaving.")
    fields = {name: value for name, value in settings.model_kwargs.items() if value is not None}
    ours: dict[str, Any] = msgspec.structs.asdict(settings)
    for theirs, name in _OUR_NAMES.items():
        if theirs in fields:
            value = fields.pop(theirs)
            if ours[name] not in (None, value):
                raise ConfigError(f"model.model_kwargs.{theirs} and model.{name} differ. Set only one of them.")
            ours[name] = value
    if "api_version" in fields:
        fields["api_version"] = str(fields["api_version"])  # YAML reads 2024-10-21 as a date
    try:
        options = msgspec.convert({key: fields.pop(key) for key in Options.__struct_fields__ if key in fields}, Options)
        settings = msgspec.convert(ours | {"model_kwargs": fields}, ModelSettings)
    except msgspec.ValidationError as error:
        raise ConfigError(f"Bad value in model.model_kwargs: {error}") from None
    for name in _BUILT_HERE:
        if name in fields | options.extra_body:
            raise ConfigError(f"treadle builds the request's {name!r} itself. Remove it from model.model_kwargs.")
    return settings, options
