"""The `model` section of the settings."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from treadle.core.events import Json
from treadle.core.providers import Auth, WireProtocol

_Amount = Annotated[float, Meta(ge=0)]
_Tokens = Annotated[int, Meta(gt=0)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million tokens. Cached tokens cost as much as other input unless they have a price here."""

    input: _Amount
    output: _Amount
    cache_read: _Amount | None = None
    cache_write: _Amount | None = None


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    model_name: str = ""
    model_class: str = ""
    model_kwargs: Json | list[Json] = {}  # more fields for the request; for a mix of models, the settings of each

    protocol: WireProtocol | None = None
    base_url: str | None = None
    api_key: str | None = None
    auth: Auth | None = None
    provider: str = ""  # whom Portkey passes the request to

    timeout: _Amount | None = None  # seconds of silence
    retries: Annotated[int, Meta(ge=0)] | None = None
    max_retry_wait: _Amount = 120.0
    fallback: str | Json | None = None  # a model's name or settings, for when this one is down

    max_output_tokens: _Tokens | None = None
    reasoning_effort: str | None = None
    replay_reasoning: bool = True
    set_cache_control: Literal["auto", "default_end"] | None = "auto"

    context_window: _Tokens | None = None
    price: Price | None = None
    litellm_model_registry: str | None = None
    litellm_model_name_override: str = ""
    cost_tracking: Literal["default", "ignore_errors"] = "default"

    action_regex: str | None = None
    observation_template: str | None = None
    format_error_template: str | None = None
    multimodal_regex: str = ""

    sequence: list[int] | None = None  # the order of an interleaved mix
    outputs: list[Any] = []  # the replies of the `deterministic` class
    cost_per_call: _Amount = 1.0
