"""`@tool`, and what the toolbox promises of any tool."""

import asyncio
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import Literal

import pytest
from support.endpoint import Endpoint, Reply, in_order
from support.scripts import results

from treadle import Agent, ConfigError, ScriptedModel, ToolCall, ToolContext, ToolError, tool


def call(tools, *calls, **options):
    with Agent(ScriptedModel([list(calls), "Done."]), tools=tools, mode="yolo", **options) as agent:
        agent.run("Go")
        return results(agent)


@dataclass
class Line:
    sku: str
    units: int = 1


@tool
def order(lines: list[Line], due: date, speed: Literal["slow", "fast"] = "slow") -> dict:
    """Place an order.

    Args:
        due: The last day for delivery.
    """
    return {"units": sum(line.units for line in lines), "year": due.year, "speed": speed}


def test_the_schema_comes_from_hints_and_docstring():
    schema = order.spec.parameters
    assert (order.spec.description, schema["type"], schema["required"]) == (
        "Place an order.",
        "object",
        ["lines", "due"],
    )
    assert schema["properties"]["due"]["description"] == "The last day for delivery."
    assert order([Line("a")], date(2030, 1, 1))["units"] == 1


def test_arguments_arrive_as_their_types_and_are_mended_where_there_is_no_doubt():
    arguments = {"lines": '[{"sku": "a", "units": 2}, {"sku": "b"}]', "due": "2030-01-02", "speed": None}
    [result] = call([order], ToolCall("order", arguments))
    assert result.text == '{"units":3,"year":2030,"speed":"slow"}'


def test_bad_arguments_are_named():
    [result] = call([order], ToolCall("order", {"lines": [{"units": 1}], "due": "2030-01-02", "sped": "fast"}))
    assert result.outcome == "invalid" and 'lines.0: "sku" is a required' in result.text and "sped" in result.text


def test_a_raw_schema_an_async_function_and_the_context():
    @tool(schema={"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}})
    async def who(context: ToolContext, **arguments):
        await asyncio.sleep(0)
        return f"{context.user}/{context.session}/{arguments}"

    good, bad = call([who], ToolCall("who", {"n": 1}), ToolCall("who", {"n": 0}), user="u", session="s")
    assert good.text == "u/s/{'n': 1}" and "minimum" in bad.text


@pytest.mark.parametrize("options", [{"schema": {"type": "thing"}}, {"schema": {"$ref": "http://127.0.0.1:9/x"}}, {}])
def test_what_cannot_be_a_tool_is_refused_when_it_is_made(options):
    with pytest.raises(ConfigError, match="Cannot make a tool"):
        tool(**options)(lambda *numbers: 0)


def with_a_lock(lock: threading.Event): ...


@pytest.mark.parametrize(
    ("function", "cure"),
    [
        (partial(max, 1), "Wrap it"),
        (lambda: (yield), "returns the result"),
        (lambda self: 0, "a method with no object"),
        (with_a_lock, "the type Event"),
    ],
)
def test_a_function_that_could_never_work_is_refused_with_the_cure(function, cure):
    with pytest.raises(ConfigError, match=cure):
        tool(function)


def test_a_path_and_a_list_as_a_default():
    def suffixes(path: Path, more: list[str] = [".bak"]):  # noqa: B006
        return [path.suffix, *more]

    good, bad = call([suffixes], ToolCall("suffixes", {"path": "a.py"}), ToolCall("suffixes", {"path": 1}))
    assert good.text == '[".py",".bak"]' and bad.outcome == "invalid"


@pytest.mark.parametrize(
    ("error", "text"),
    [(ToolError("No such article."), "No such article."), (KeyError("x"), "KeyError: 'x'"), (SystemExit(2), "Exit: 2")],
)
def test_an_exception_is_a_result(error, text):
    def fail():
        raise error

    [result] = call([fail], ToolCall("fail", {}))
    assert result.outcome == "error" and result.text.endswith(text)


def test_a_result_is_bounded():
    [result] = call([tool(name="flood")(lambda: "a" + "x" * 5_000_000 + "z")], ToolCall("flood", {}))
    assert len(result.text) < 16_100 and (result.text[0], result.text[-1]) == ("a", "z")


def test_a_tool_that_heeds_its_token_times_out_and_an_async_one_is_cancelled():
    @tool(timeout=0.1)
    def patient(context: ToolContext):
        context.cancel.sleep(60)

    @tool(timeout=0.1)
    async def sleepy():
        await asyncio.sleep(60)

    assert [r.outcome for r in call([patient, sleepy], ToolCall("patient", {}), ToolCall("sleepy", {}))] == [
        "timeout"
    ] * 2


def test_a_tool_that_cannot_be_stopped_holds_up_neither_the_run_nor_the_exit():
    program = """if True:
        import time, treadle
        stubborn = treadle.tool(name="stubborn", timeout=0.1)(lambda: time.sleep(600))
        model = treadle.ScriptedModel([treadle.ToolCall("stubborn", {}), "Done."])
        with treadle.Agent(model, tools=[stubborn], mode="yolo") as agent:
            print(agent.run("Go").status, model.prompts[1].messages[-1].outcome)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60) == "Answered unknown\n"


def test_reads_run_side_by_side_and_the_rest_in_order():
    meeting, log = threading.Barrier(3, timeout=20), []

    @tool(read_only=True)
    def look(n: int):
        meeting.wait()
        return [n, len(log)]

    def change(n: int):
        log.append(n)

    looks = [ToolCall("look", {"n": n}) for n in range(3)]
    texts = [r.text for r in call([look, change], *looks, ToolCall("change", {"n": 1}), *looks)]
    assert texts == ["[0,0]", "[1,0]", "[2,0]", "null", "[0,1]", "[1,1]", "[2,1]"]


def test_calls_beyond_the_limit_are_each_refused():
    outcomes = call(["calculator"], *[ToolCall("calculator", {"expression": "1"})] * 4, config="agent.max_tool_calls=2")
    assert [result.outcome for result in outcomes] == ["ok", "ok", "rejected", "rejected"]


def test_tools_by_import_path_and_by_entry_point(cli):
    (cli.root / "shop.py").write_text("def stock(sku: str):\n    return 40\ndef price(sku: str):\n    return 7\n")
    (info := cli.root / "shop-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: shop\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[treadle.tools]\npricing = shop:price\n")
    cli.extra_env = {"PYTHONPATH": str(cli.root)}
    with Endpoint(in_order(Reply("", [("stock", {"sku": "a"}), ("price", {"sku": "a"})]), Reply("Done."))) as endpoint:
        cli.run(endpoint, cli.task_args('agent.tools=["shop:stock", "pricing"]'))
        mistyped = cli.run(endpoint, cli.task_args('agent.tools=["pricng"]'))
    assert endpoint.requests[1].results == ["40", "7"] and mistyped.code == 2 and "'pricing'" in mistyped.stderr
