"""Costs and context windows."""

import json
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from support.endpoint import Endpoint, Reply, in_order
from support.models import ask, chunks, model_at, read

from treadle.core.errors import ConfigError
from treadle.core.events import Usage
from treadle.core.providers import PROVIDERS
from treadle.models.prices import table_tariff
from treadle.models.settings import Price

USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
}


def cost(name, usage=USAGE, **settings):
    return read(chunks({"content": "Hi"}, usage=usage), name=name, **settings).cost


@pytest.mark.parametrize("seller", [row.prices for row in PROVIDERS.values() if row.prices])
def test_the_table_agrees_with_genai_prices(seller):
    compared = 0
    for model in next(provider for provider in providers if provider.id == seller).models:
        name = f"accounts/fireworks/models/{model.id}" if seller == "fireworks" else model.id
        for size, hour in ((1_000, 3), (100_000, 12), (300_000, 20)):
            moment = datetime.now(UTC).replace(hour=hour)
            counts = {
                "input_tokens": size,
                "cache_read_tokens": size // 2,
                "cache_write_tokens": 100,
                "output_tokens": 50,
            }
            try:
                theirs = genai_prices.calc_price(
                    genai_prices.Usage(**counts), name, provider_id=seller, genai_request_timestamp=moment
                )
            except LookupError:
                continue
            if theirs.model_price.requests_kcount:  # a fee for each request is not counted
                continue
            ours = table_tariff(seller, name)
            assert ours.window == theirs.model.context_window
            assert ours.cost(Usage(**counts), moment.timestamp()) == pytest.approx(float(theirs.total_price)), model.id
            compared += 1
    assert compared


@pytest.mark.parametrize(
    "name", ["anthropic/claude-sonnet-4-5-20250929", "claude-sonnet-4-5", "requesty/anthropic/claude-sonnet-4-5"]
)
def test_cache_reads_and_writes_have_their_own_prices(name):
    assert cost(name) == pytest.approx((100 * 3 + 600 * 0.3 + 300 * 3.75 + 100 * 15) / 1e6)


def test_every_suggested_model_has_a_price():
    assert all(table_tariff(p.prices, p.suggested.partition("/")[2]).periods for p in PROVIDERS.values() if p.suggested)


@pytest.mark.parametrize("name", ["openai/my-own-finetune", "ollama/gpt-oss-20b"])
def test_an_unknown_price_is_not_zero(name):
    assert cost(name) is None


def test_the_users_price_comes_before_the_gateways_bill_and_that_before_the_table():
    billed = USAGE | {"cost": 0.5}
    assert cost("gpt-4o", billed) == 0.5
    assert cost("gpt-4o", billed | {"is_byok": True, "cost_details": {"upstream_inference_cost": 2}}) == 2.5
    assert cost("gpt-4o", billed, price=Price(1, 10, cache_read=0)) == pytest.approx((400 + 1000) / 1e6)


def test_the_window_is_the_users_or_else_the_tables():
    with Endpoint(in_order(Reply("Ok"))) as endpoint:
        model = model_at(endpoint.url, name="openai/gpt-4o")
        ask(model)
    assert model.context_window() == 128_000
    assert model_at(endpoint.url, name="openai/gpt-4o", context_window=9000).context_window() == 9000


def test_a_litellm_registry_gives_prices_tiers_and_the_window(tmp_path):
    entry = {"max_input_tokens": 8192, "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6}
    entry |= {"input_cost_per_token_above_200k_tokens": 5e-6, "cache_read_input_token_cost": 0, "mode": "chat"}
    path = tmp_path / "registry.json"
    path.write_text(
        json.dumps({"sample_spec": "any", "模型": entry}, indent=1, ensure_ascii=False), "utf-8-sig", newline="\r\n"
    )
    assert cost("vllm/模型", litellm_model_registry=str(path)) == pytest.approx(400e-6 + 200e-6)
    assert (
        cost("x", {"prompt_tokens": 10**6}, litellm_model_registry=str(path), litellm_model_name_override="模型") == 5
    )
    assert (
        model_at("http://host", name="模型", variables={"LITELLM_MODEL_REGISTRY_PATH": str(path)}).context_window()
        == 8192
    )


@pytest.mark.parametrize("content", [None, b"{", b"[]", b"\xff", b'{"my-model": {"input_cost_per_token": "cheap"}}'])
def test_a_bad_registry_is_named(tmp_path, content):
    path = tmp_path / "registry.json"
    if content:
        path.write_bytes(content)
    with pytest.raises(ConfigError, match=r"registry\.json"):
        model_at("http://host", litellm_model_registry=str(path))


def test_half_a_price_is_no_price(tmp_path):
    path = tmp_path / "registry.json"
    path.write_text('{"mine": {"max_tokens": 8192.0, "input_cost_per_token": null, "output_cost_per_token": "1e-6"}}')
    assert cost("mine", litellm_model_registry=str(path)) is None
