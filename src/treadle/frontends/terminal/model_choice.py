"""`/model`: which of the old model's settings hold for the new one."""

from itertools import takewhile

from treadle.config.layers import Config
from treadle.core.events import Json
from treadle.core.providers import ALIASES, FAMILIES, LITELLM_KEYS, PROVIDERS

_OF_A_PROVIDER = ("model_class", "model_kwargs", "protocol", "base_url", "api_key", "auth", "provider")
_OF_A_MODEL = ("context_window", "price", "max_output_tokens", "reasoning_effort", "litellm_model_name_override")


class ModelChoices:
    """An address or a key stays with its provider, and a price or a window with its model. Both return with them."""

    def __init__(self) -> None:
        self._left: dict[str, Json] = {}  # the `model` section of each model that was left, the latest last

    def specs(self, config: Config, name: str) -> list[Json]:
        """The first undoes what was set, since maps would merge, and the second sets what holds."""
        present, section = config.settings.model.model_name, config.values.get("model") or {}
        self._left.pop(present, None)
        self._left[present] = section
        kin = [values for other, values in self._left.items() if _provider(other) == _provider(name)]
        if section.get("base_url") and name.partition("/")[0] not in (*PROVIDERS, *ALIASES, *LITELLM_KEYS):
            kin = [section]  # a name without a provider means one on the same server
        kept = _for_any_model(config) | _pick(kin[-1] if kin else {}, _OF_A_PROVIDER)
        kept |= _pick(self._left.get(name, {}), _OF_A_PROVIDER + _OF_A_MODEL)
        undone = dict.fromkeys(_pick(section, _OF_A_PROVIDER + _OF_A_MODEL))
        return [{"model": undone}, {"model": kept | {"model_name": name}}]


def _for_any_model(config: Config) -> Json:
    """What the user's file or the environment sets without naming a model, such as a company's gateway."""
    layers = takewhile(lambda layer: layer.source != "session", config.layers)
    sections = [layer.values.get("model") or {} for layer in layers]
    general = {key: value for section in sections if "model_name" not in section for key, value in section.items()}
    return _pick(general, _OF_A_PROVIDER + _OF_A_MODEL)


def _pick(section: Json, keys: tuple[str, ...]) -> Json:
    return {key: section[key] for key in keys if key in section}


def _provider(name: str) -> str:
    first = name.partition("/")[0]
    return next((provider for start, provider in FAMILIES.items() if first.startswith(start)), first)
