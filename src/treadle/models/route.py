"""From settings and variables to where requests go, in which protocol, and with whose key."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import SplitResult, quote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from treadle.core.errors import ConfigError
from treadle.core.providers import ALIASES, FAMILIES, OTHER, PROVIDERS, Provider, WireProtocol
from treadle.models.credentials import CLOUDS, litellm_credentials
from treadle.models.options import Options, fold
from treadle.models.settings import ModelSettings

_PATHS: dict[WireProtocol, str] = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}


class Route(Struct, frozen=True):
    settings: ModelSettings  # folded
    options: Options
    provider: Provider
    model: str  # as the service calls it
    protocol: WireProtocol = "chat"
    url: SplitResult | None = None  # None when litellm carries the request
    headers: dict[str, str] = {}
    key_advice: str = "Check the provider's credentials."
    credentials: dict[str, str] = {}  # as litellm's arguments

    @property
    def place(self) -> str:
        return self.url.netloc if self.url else self.model.partition("/")[0]


def find_route(settings: ModelSettings, variables: Mapping[str, str], gateway: str = "") -> Route:
    """`gateway` names the provider where the model class does, and the model's name is then the gateway's own."""
    own_address = settings.base_url  # unlike litellm's api_base, it does not take the provider's key along
    settings, options = fold(settings)
    name, model = _split(settings, gateway or options.custom_llm_provider, variables)
    if name and name not in PROVIDERS:
        return _through_litellm(settings, options, name, model, variables)
    provider = PROVIDERS.get(name, OTHER)
    usual = _first(variables, provider.url_variables)[1] or provider.base_url
    if not (address := settings.base_url or usual):
        raise ConfigError(f"{name} needs an address. Set {provider.url_variables[0]}, or model.base_url.")
    url = _parse(address)
    at_usual = bool(usual) and url[:2] == _parse(usual)[:2]
    owner = next((row for row in PROVIDERS.values() if url[:2] == urlsplit(row.base_url)[:2] and not row.local), None)

    key_variables = provider.key_variables
    if owner and not at_usual:
        key_variables = owner.key_variables
    elif own_address and not (at_usual or provider.local or not provider.base_url):
        key_variables = ()
    if owner:
        model = f"{name}/{model}" if owner.gateway and name and owner is not provider and "/" not in model else model
        provider = owner
    elif name == "openai":  # the usual way to say "compatible with OpenAI"
        provider = replace(provider, protocol="chat", quirks=(), affinity="")

    source, key = ("model.api_key", settings.api_key) if settings.api_key else _first(variables, key_variables)
    variable = key_variables[0] if key_variables else "TREADLE_API_KEY"
    how = f"Set {variable} in the environment, or run: treadle config set {variable}"
    if not key and owner and settings.auth != "none" and not options.extra_headers:
        raise ConfigError(f"There is no key for {settings.model_name}. {how}")
    advice = f"Check the key in {source}." if key else f"No key was sent. {how}"

    base, named = _split_path(url.path)
    protocol = settings.protocol or named or provider.protocol
    if name == "azure" and options.api_version and not base:
        base = "/openai" if protocol == "responses" else f"/openai/deployments/{model}"
        url = url._replace(query=f"api-version={options.api_version}")
    elif not named:
        base = base or provider.root
        base += "/v1" if protocol == "messages" and not base.endswith("/v1") else ""
    url = url._replace(path=quote(base + _PATHS[protocol], safe="/%:@"), query=quote(url.query, safe="=&%+"))

    headers = _auth_headers(settings, provider, protocol, source, key.strip())
    if provider is PROVIDERS["portkey"]:
        headers = _portkey_headers(settings, key.strip(), variables)
    if protocol == "messages":
        headers["anthropic-version"] = "2023-06-01"
    headers |= {header.lower(): value for header, value in options.extra_headers.items()}
    for header, value in headers.items():
        if not (re.fullmatch(r"[!-9;-~]+", header) and re.fullmatch(r"[ -~]*", value)):
            raise ConfigError(f"The {header} header would hold a character that HTTP does not allow. {advice}")
    return Route(settings, options, provider, model, protocol, url, headers, advice)


def _through_litellm(
    settings: ModelSettings, options: Options, name: str, model: str, variables: Mapping[str, str]
) -> Route:
    """litellm reads the process's environment itself, but not the keys that the user has saved with us."""
    saved = {
        argument: variables[variable]
        for variable, argument in litellm_credentials(name).items()
        if variable in variables and variable not in os.environ
    }
    credentials = saved | ({"api_key": settings.api_key} if settings.api_key else {})
    return Route(settings, options, OTHER, f"{name}/{model}", credentials=credentials)


def _split(settings: ModelSettings, gateway: str, variables: Mapping[str, str]) -> tuple[str, str]:
    """The provider's name, which is empty for a server known only by its address, and the model's."""
    whole = settings.model_name.strip()
    if gateway:
        return ALIASES.get(gateway, gateway), whole.removeprefix(f"{gateway}/")
    prefix, _, rest = whole.partition("/")
    if rest and (prefix in PROVIDERS or prefix in CLOUDS):
        return prefix, rest
    if settings.base_url and (prefix not in ALIASES or prefix in ("google", "moonshotai")):  # also names on a hub
        return "", whole
    if rest:
        return ALIASES.get(prefix, prefix), rest
    if family := next((name for start, name in FAMILIES.items() if whole.startswith(start)), ""):
        return family, whole
    if _first(variables, PROVIDERS["openai"].url_variables)[1]:
        return "openai", whole
    raise ConfigError(
        f"Cannot tell who serves the model {whole!r}. Write it as provider/model, with one of "
        f"{', '.join(sorted(PROVIDERS))}; or give the server's address in model.base_url."
    )


def _first(variables: Mapping[str, str], names: Iterable[str]) -> tuple[str, str]:
    return next(((name, value) for name in names if (value := variables.get(name))), ("", ""))


def _parse(address: str) -> SplitResult:
    try:
        url = urlsplit(address.strip())
        usable = url.scheme in ("http", "https") and url.port != 0 and re.fullmatch(r"[\w.:\[\]-]+", url.netloc)
    except ValueError:
        usable = None
    if not usable or not url.hostname:
        shown = re.sub(r"[^/]*@", "…@", address)
        raise ConfigError(f"The base URL {shown!r} must look like https://host/v1, with no user name or password.")
    return url


def _split_path(path: str) -> tuple[str, WireProtocol | None]:
    """People also paste the endpoint's whole address, which then tells the protocol."""
    path = path.rstrip("/")
    for protocol, ending in _PATHS.items():
        if path.endswith(ending):
            return path.removesuffix(ending), protocol
    return path, None


def _auth_headers(
    settings: ModelSettings, provider: Provider, protocol: WireProtocol, source: str, key: str
) -> dict[str, str]:
    usual = "x-api-key" if provider is OTHER and protocol == "messages" else provider.auth
    auth = settings.auth or ("bearer" if source.endswith("_AUTH_TOKEN") else usual)
    if not key or auth == "none":
        return {}
    return {"authorization": f"Bearer {key}"} if auth == "bearer" else {auth: key}


def _portkey_headers(settings: ModelSettings, key: str, variables: Mapping[str, str]) -> dict[str, str]:
    virtual_key = variables.get("PORTKEY_VIRTUAL_KEY", "")
    headers = {
        "x-portkey-api-key": key,
        "x-portkey-virtual-key": virtual_key,
        "x-portkey-provider": "" if virtual_key else settings.provider,
        "x-portkey-strict-open-ai-compliance": "false",  # or else Claude's thinking is withheld
    }
    return {name: value for name, value in headers.items() if value}
