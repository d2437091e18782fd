"""Writes genai-prices' data into the package as one small file, which src/treadle/models/prices.py reads."""

import dataclasses
import json
from datetime import UTC, date, datetime
from importlib.metadata import distribution
from pathlib import Path

from genai_prices import types
from genai_prices.data import providers
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TABLE = "src/treadle/models/prices.json"
RATES = ("input", "output", "cache_read", "cache_write")


def clause(match):
    (field,) = dataclasses.fields(match)
    operand = getattr(match, field.name)
    if isinstance(operand, list):
        return {field.name: [clause(inner) for inner in operand]}
    return {field.name: operand if field.name == "regex" else operand.lower()}


def tiers(prices):
    steps = {}
    for name in RATES:
        rate = getattr(prices, f"{name}_mtok")
        if isinstance(rate, types.TieredPrices):
            steps[name] = {0: rate.base} | {tier.start: tier.price for tier in rate.tiers}
        elif rate is not None:
            steps[name] = {0: rate}
    price, rows = {"input": 0, "output": 0}, []
    for start in sorted({0}.union(*steps.values())):
        price = price | {name: float(rates[start]) for name, rates in steps.items() if start in rates}
        rows.append([start, price])
    return rows


def period(conditional):
    when, row = conditional.constraint, {"tiers": tiers(conditional.prices)}
    if isinstance(when, types.StartDateConstraint):
        row["since"] = when.start_date.isoformat()
    elif when:
        moments = (datetime.combine(date.today(), t, t.tzinfo or UTC) for t in (when.start_time, when.end_time))
        row["hours"] = [moment.astimezone(UTC).strftime("%H:%M:%S") for moment in moments]
    return row


def tariff(model):
    prices = model.prices if isinstance(model.prices, list) else [types.ConditionalPrice(prices=model.prices)]
    return {"window": model.context_window, "periods": [period(conditional) for conditional in prices]}


def table():
    source = distribution("genai-prices")
    return {
        "source": f"genai-prices {source.version}",
        "licence": "".join(file.read_text("utf-8") for file in source.files if file.name.startswith("LICENSE")),
        "sellers": {
            provider.id: {
                "match": provider.model_match and clause(provider.model_match),
                "resells": provider.fallback_model_providers or [],
                "models": [[clause(model.match), tariff(model)] for model in provider.models],
            }
            for provider in providers
        },
    }


class PriceTable(BuildHookInterface):
    def initialize(self, version, build_data):
        Path(self.root, TABLE).write_text(json.dumps(table(), separators=(",", ":")))
        build_data["artifacts"].append(TABLE)
