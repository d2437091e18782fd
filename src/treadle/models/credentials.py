"""The variables that hold the credentials of the providers that litellm carries."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from treadle.core.providers import ALIASES, KEY_VARIABLES, LITELLM_KEYS, PROVIDERS
from treadle.models.settings import ModelSettings

# Clouds that sign their requests: each variable, and the argument by which litellm takes its value.
_AWS = {name: name.lower() for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")}
_GOOGLE = {"VERTEXAI_CREDENTIALS": "vertex_credentials", "GOOGLE_APPLICATION_CREDENTIALS": "vertex_credentials"}
CLOUDS = {
    **dict.fromkeys(("bedrock", "bedrock_converse", "sagemaker", "sagemaker_chat"), _AWS),
    **dict.fromkeys(("vertex_ai", "vertex_ai_beta"), _GOOGLE),
    "watsonx": {"WATSONX_APIKEY": "api_key", "WATSONX_TOKEN": "token"},
}


def litellm_credentials(provider: str) -> dict[str, str]:
    """The variables that may hold this provider's credentials, each with litellm's argument for it."""
    key = {LITELLM_KEYS[provider]: "api_key"} if provider in LITELLM_KEYS else {}
    return key | CLOUDS.get(provider, {}) or {f"{provider.upper()}_API_KEY": "api_key"}


def key_variables(settings: ModelSettings) -> tuple[str, ...]:
    """What commands must not see. A cloud's credentials count only where a model uses them: other tools do too."""
    named = set(_providers_in(asdict(settings))) - {"", *PROVIDERS, *ALIASES}
    return (*KEY_VARIABLES, *(name for provider in named for name in litellm_credentials(provider)))


def _providers_in(section: Any) -> Iterator[str]:
    """Those of a model, its fallback and the members of its mix, which have not been checked yet."""
    if isinstance(section, str) and "/" in section:
        yield section.partition("/")[0]
    elif isinstance(section, list):
        for member in section:
            yield from _providers_in(member)
    elif isinstance(section, dict):
        yield str(section.get("custom_llm_provider", ""))
        yield from _providers_in([section.get(key) for key in ("model_name", "fallback", "model_kwargs")])
