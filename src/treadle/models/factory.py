"""Turns the `model` settings into a model. Each kind is imported only when it is asked for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.core.errors import ConfigError, TreadleError
from treadle.core.events import Json, ToolSpec
from treadle.core.providers import WireProtocol
from treadle.core.text import suggest
from treadle.models.base import Model
from treadle.models.settings import ModelSettings

if TYPE_CHECKING:
    from treadle.models.actions import TextActions


class _Class(Struct, frozen=True):
    gateway: str = ""
    protocol: WireProtocol | None = None
    text: bool = False


_REMOTE = {
    "litellm": _Class(),
    "litellm_textbased": _Class(text=True),
    "litellm_response": _Class(protocol="responses"),
    "openrouter": _Class("openrouter"),
    "openrouter_textbased": _Class("openrouter", text=True),
    "openrouter_response": _Class("openrouter", "responses"),
    "portkey": _Class("portkey"),
    "portkey_response": _Class("portkey", "responses"),
    "requesty": _Class("requesty"),
}
MODEL_CLASSES = (*_REMOTE, "roulette", "interleaving", "deterministic", "demo")


def make_model(settings: ModelSettings, variables: Mapping[str, str]) -> Model:
    """`variables` holds the environment and the user's saved keys."""
    return _make(settings, variables, teach=False)


def action_regex(settings: ModelSettings) -> str | None:
    """None where the model calls tools natively."""
    if settings.action_regex or not _REMOTE.get(_class_name(settings), _Class()).text:
        return settings.action_regex or None
    from treadle.models.actions import DEFAULT_ACTION

    return DEFAULT_ACTION


def format_hint(settings: ModelSettings, tools: Sequence[ToolSpec]) -> str:
    """The words that teach a model the text actions in force, if any are."""
    actions = _actions(settings)
    return actions.hint(tools) if actions else ""


def _actions(settings: ModelSettings, teach: bool = False) -> "TextActions | None":
    if not (pattern := action_regex(settings)):
        return None
    from treadle.models.actions import TextActions

    return TextActions(pattern, teach)


def _class_name(settings: ModelSettings) -> str:
    """The import paths of mini-swe-agent's classes stand for our short names."""
    name = settings.model_class or "litellm"
    if not name.startswith("minisweagent."):
        return name
    word = name.rpartition(".")[2].lower().removesuffix("model").removesuffix("api")
    known = (short for short in MODEL_CLASSES if word == short.replace("_", ""))
    return "deterministic" if word.startswith("deterministic") else next(known, name)


def _make(settings: ModelSettings, variables: Mapping[str, str], teach: bool) -> Model:
    model = _make_one(settings, variables, teach)
    if not settings.fallback:
        return model
    from treadle.models.mixes import FallbackModel

    return FallbackModel(model, _member(settings.fallback, "model.fallback", settings, variables))


def _make_one(settings: ModelSettings, variables: Mapping[str, str], teach: bool) -> Model:
    name = _class_name(settings)
    if name in _REMOTE:
        return _remote(settings, _REMOTE[name], variables, teach)
    if name in ("roulette", "interleaving"):
        return _mix(name, settings, variables)
    if name == "demo":
        from treadle.models.demo import DemoModel

        return DemoModel(settings.context_window)
    if name == "deterministic":
        from treadle.models.actions import DEFAULT_ACTION, TextActions
        from treadle.models.scripted import deterministic

        return deterministic(settings, TextActions(settings.action_regex or DEFAULT_ACTION).read)
    if "." in name or ":" in name:
        return _users_own(name, settings)
    raise ConfigError(f"There is no model class {name!r}. {suggest(name, list(MODEL_CLASSES))}")


def _remote(settings: ModelSettings, row: _Class, variables: Mapping[str, str], teach: bool) -> Model:
    if not settings.model_name.strip():
        raise ConfigError(
            "No model is set. Pass one, as in -m anthropic/claude-sonnet-4-5, or set TREADLE_MODEL, "
            "or run: treadle config setup"
        )
    from treadle.models.remote import RemoteModel
    from treadle.models.route import find_route

    registry = settings.litellm_model_registry or variables.get("LITELLM_MODEL_REGISTRY_PATH")
    settings = replace(settings, protocol=settings.protocol or row.protocol, litellm_model_registry=registry)
    route = find_route(settings, variables, row.gateway)
    if route.url:
        return RemoteModel(route, _actions(settings, teach))
    from treadle.models.litellm_bridge import LitellmModel

    return LitellmModel(route, _actions(settings, teach))


def _member(given: str | Json, where: str, whole: ModelSettings, variables: Mapping[str, str]) -> Model:
    """It takes over the action format and nothing else: an address or a key belongs to one model."""
    fields = {"model_name": given} if isinstance(given, str) else given
    try:
        settings = msgspec.convert({"action_regex": action_regex(whole), **fields}, ModelSettings)
        return _make(settings, variables, teach=action_regex(settings) != action_regex(whole))
    except (msgspec.ValidationError, ConfigError) as error:
        raise ConfigError(f"In {where}: {error}") from None


def _mix(kind: str, settings: ModelSettings, variables: Mapping[str, str]) -> Model:
    from random import choice

    from treadle.models.mixes import MixedModel

    if not (isinstance(settings.model_kwargs, list) and settings.model_kwargs):
        raise ConfigError(f"For the {kind} class, model.model_kwargs must be a list with the settings of each model.")
    models = [_member(m, f"model.model_kwargs[{n}]", settings, variables) for n, m in enumerate(settings.model_kwargs)]
    order = settings.sequence or range(len(models))
    if not set(order) <= set(range(len(models))):
        raise ConfigError(f"model.sequence may only hold the numbers 0 to {len(models) - 1}.")
    name = settings.model_name or kind
    return MixedModel(name, models, lambda step: choice(order) if kind == "roulette" else order[step % len(order)])


def _users_own(path: str, settings: ModelSettings) -> Model:
    """The class is called with `model_kwargs`, and with `model_name` if it has such a parameter."""
    from inspect import signature

    from treadle.plugins import load_object

    build = load_object(path)
    try:
        named = settings.model_name and "model_name" in signature(build).parameters
        arguments: Any = settings.model_kwargs
        model: Model = build(**arguments, **({"model_name": settings.model_name} if named else {}))
    except TreadleError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise ConfigError(f"Cannot make a model of {path}: {type(error).__name__}: {error}") from error
    if missing := [name for name in ("name", "reply", "context_window", "close") if not hasattr(model, name)]:
        raise ConfigError(f"{path} lacks {', '.join(missing)}. Subclass treadle.Model, and give it `name` and `reply`.")
    return model
