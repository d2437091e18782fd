"""What a model costs and how much it holds: from the settings, a litellm registry file, or the price table.

The table is genai-prices' data, which hatch_build.py writes out when treadle is built. Importing that package would
cost every run more time and memory than all the rest of treadle.
"""

import re
import time
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from treadle.core.errors import ConfigError
from treadle.core.events import Json, Usage
from treadle.models.settings import ModelSettings, Price

_LITELLM_NAMES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}


class Period(Struct, frozen=True):
    """Prices from some day on, or for some hours of every day, in UTC."""

    tiers: list[tuple[int, Price]]  # rising; a prompt of more tokens than that pays this price for all of them
    since: str = ""
    hours: tuple[str, str] | None = None

    def holds(self, now: time.struct_time) -> bool:
        if self.hours is None:
            return time.strftime("%Y-%m-%d", now) >= self.since
        (start, end), clock = self.hours, time.strftime("%H:%M:%S", now)
        return start <= clock < end if start <= end else not end <= clock < start


class Tariff(Struct, frozen=True):
    window: int | None = None
    periods: list[Period] = []  # the last one that holds counts

    def cost(self, usage: Usage, at: float | None = None) -> float | None:
        """Dollars. Unknown without a price, and also where the service reported no usage."""
        if not self.periods or usage == Usage():
            return None
        now = time.gmtime(at)
        tiers = next((period for period in reversed(self.periods) if period.holds(now)), self.periods[0]).tiers
        price = next((price for start, price in reversed(tiers) if usage.input_tokens > start), tiers[0][1])
        uncached = max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0)
        return (
            uncached * price.input
            + usage.cache_read_tokens * (price.input if price.cache_read is None else price.cache_read)
            + usage.cache_write_tokens * (price.input if price.cache_write is None else price.cache_write)
            + usage.output_tokens * price.output
        ) / 1e6


class _Seller(Struct):
    match: Json | None  # of the names of the models that it makes
    resells: list[str]
    models: Raw  # decoded only for the seller in use


class _Table(Struct):
    sellers: dict[str, _Seller]


def own_tariff(settings: ModelSettings, model: str) -> Tariff:
    """As far as the user's settings and registry file state it."""
    tariff = Tariff()
    if path := settings.litellm_model_registry:
        try:
            registry = msgspec.json.decode(Path(path).expanduser().read_text("utf-8-sig"), type=dict[str, Raw])
            names = (settings.litellm_model_name_override, settings.model_name, model)
            if entry := next((registry[name] for name in names if name in registry), None):
                tariff = litellm_tariff(msgspec.json.decode(entry, type=Json))
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise ConfigError(f"Cannot read {model}'s price from the registry file {path}: {error}") from None
    return Tariff(tariff.window, [Period([(0, settings.price)])]) if settings.price else tariff


def litellm_tariff(entry: Json) -> Tariff:
    """From one entry in litellm's format. Raises `msgspec.ValidationError`."""
    window = msgspec.convert(entry.get("max_input_tokens") or entry.get("max_tokens"), int | None, strict=False)
    costs = {key: value for key, value in entry.items() if key.startswith(tuple(_LITELLM_NAMES.values()))}
    costs = msgspec.convert(costs, dict[str, float | None], strict=False)
    thousands = {int(found[1]) for key in costs if (found := re.search(r"_above_(\d+)k_tokens$", key))}
    tiers, rates = [], {}
    for start in (0, *sorted(thousands)):
        for ours, theirs in _LITELLM_NAMES.items():
            if (cost := costs.get(f"{theirs}_above_{start}k_tokens" if start else theirs)) is not None:
                rates[ours] = cost * 1e6
        if "input" in rates and "output" in rates:  # half a price would pass for a low cost
            tiers.append((start * 1000, msgspec.convert(rates, Price)))
    return Tariff(window or None, [Period(tiers)] if tiers else [])


@lru_cache(maxsize=256)
def table_tariff(seller: str | None, model: str) -> Tariff:
    """The seller's own price, or else that of the model's maker."""
    if seller is None:
        return Tariff()
    sellers, model = _sellers(), model.lower()
    bare = model.rpartition("/")[2]
    places = [(name, model) for name in (seller, *sellers[seller].resells)] if seller in sellers else []
    if seller in ("", "openai", "openrouter"):  # gateways, and servers that are compatible with OpenAI
        places += [(name, bare) for name, row in sellers.items() if row.match and _matches(row.match, bare)]
    for name, wanted in places:
        dashed = re.sub(r"-(20\d\d)(\d\d)(\d\d)\b", r"-\1-\2-\3", wanted)
        rows = msgspec.json.decode(sellers[name].models, type=list[tuple[Json, Raw]])
        for spelling in dict.fromkeys((wanted, dashed)):
            if found := next((tariff for match, tariff in rows if _matches(match, spelling)), None):
                return msgspec.json.decode(found, type=Tariff)
    return Tariff()


@cache
def _sellers() -> dict[str, _Seller]:
    return msgspec.json.decode(Path(__file__).with_name("prices.json").read_bytes(), type=_Table).sellers


_TESTS: dict[str, Any] = {
    "equals": str.__eq__,
    "starts_with": str.startswith,
    "ends_with": str.endswith,
    "contains": str.__contains__,
    "regex": lambda name, pattern: re.search(pattern, name),
    "or_": lambda name, clauses: any(_matches(clause, name) for clause in clauses),
    "and_": lambda name, clauses: all(_matches(clause, name) for clause in clauses),
}


def _matches(clause: Json, name: str) -> bool:
    ((test, operand),) = clause.items()
    return bool(_TESTS[test](name, operand))
