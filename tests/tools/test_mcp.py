import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from support.calls import call
from support.endpoint import Endpoint, Reply, in_order
from support.needs import need_module
from support.runner import KEY, alive, wait_for

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, TreadleError
from treadle.tools.mcp_settings import McpServer

need_module("mcp")
from treadle.tools.mcp import connect  # noqa: E402

SERVER = str(Path(__file__).with_name("shop_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER]}
VARIABLES = {"SHOP_TOKEN": "token-0123456789", "REGION": "north"}

# The protocol before 2026, as most servers speak it. It prints a banner, and lists its tools in pages.
OLDER_SERVER = """
import json, sys
print("Welcome!", flush=True)
for request in map(json.loads, sys.stdin):
    page = request.get("params", {}).get("cursor")
    tool = {"name": page or "first", "inputSchema": {"type": "object"}}
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "o", "version": "1"}
        },
        "tools/list": {"tools": [tool]} if page else {"tools": [tool], "nextCursor": "x" * 80},
        "tools/call": {"content": [], "structuredContent": {"stock": 3}},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture
def http():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        process = subprocess.Popen([sys.executable, SERVER, str(listener.fileno())], pass_fds=[listener.fileno()])
    yield {"url": url, "headers": {"Authorization": "Bearer ${SHOP_TOKEN}"}}
    process.kill()
    process.wait()


@pytest.fixture(params=["stdio", "http"])
def shop(request):
    return STDIO if request.param == "stdio" else request.getfixturevalue("http")


@pytest.fixture
def tools_of():
    with ExitStack() as stack:

        def tools(settings):
            servers = stack.enter_context(closing(connect({"shop": McpServer(**settings)}, VARIABLES, Cancel())))
            return {tool.spec.name.removeprefix("shop__"): tool for tool in servers.tools}

        yield tools


def test_a_server_s_tools_are_offered_and_run(shop, tools_of, tmp_path):
    tools = tools_of(shop)
    assert (tools["order"].spec.description, tools["order"].spec.parameters["required"]) == (
        "Place an order.",
        ["path"],
    )
    assert not tools["order"].read_only and not tools["order"].idempotent
    assert call(tools["order"], path=str(tmp_path / "orders")).text == "已下单"
    assert call(tools["photo"]).text == "[image, image/png, not shown]"
    (renamed,) = (tool for name, tool in tools.items() if re.fullmatch("stock_check_v2_[0-9a-f]{8}", name))
    failed = call(renamed)
    assert failed.outcome == "error" and "The warehouse is closed." in failed.text
    with pytest.raises(Cancelled):
        call(tools["wait"], cancel=Cancel(0.2))
    assert call(tools["pid"]).outcome == "ok"


def test_a_server_of_the_older_protocol_works_quietly(tools_of, capfd):
    first, long = tools_of({"command": sys.executable, "args": ["-c", OLDER_SERVER]}).values()
    assert first.spec.parameters == {"type": "object", "properties": {}} and len(long.spec.name) == 64
    assert call(long).text == '{"stock": 3}' and capfd.readouterr() == ("", "")


def test_a_program_that_dies_in_a_call_leaves_the_outcome_unknown_and_is_started_again(tools_of):
    tools = tools_of(STDIO)
    first = call(tools["pid"]).text
    lost = call(tools["crash"])
    assert lost.outcome == "unknown" and "out of memory" in lost.text
    again = call(tools["pid"])
    assert again.outcome == "ok" and again.text != first


def test_an_address_that_goes_dead_is_an_error_for_the_model(http, tools_of):
    tools = tools_of(http)
    assert call(tools["crash"]).outcome == "unknown"
    assert call(tools["pid"]).text.startswith("Not run. The MCP server 'shop'")


def test_a_program_gets_only_the_variables_that_it_is_given(tools_of, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    variable = tools_of(STDIO | {"env": {"A": "${REGION}-${ZONE:-1}", "B": "${SHOP_TOKEN}", "C": 80}})["variable"]
    seen = [call(variable, name=name).text for name in ("A", "B", "C", "OPENAI_API_KEY")]
    assert seen == ["north-1", "[redacted]", "80", "unset"]
    with pytest.raises(ConfigError, match=r"\$\{OPENAI_API_KEY\}, which is not set"):
        tools_of(STDIO | {"env": {"A": "${OPENAI_API_KEY}"}})


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"command": "no-such-program"}, "No such file"),
        ({"command": "sh", "args": ["-c", "echo bad ${SHOP_TOKEN} >&2"]}, r"last output:\nbad \[redacted\]"),
        ({"command": "sh", "args": ["-c", "cat > /dev/null"], "startup_timeout": 0.2}, "startup_timeout of 0.2"),
        ({"url": "localhost/mcp"}, "http://"),
    ],
)
def test_a_server_that_cannot_start_is_a_clear_error(tools_of, settings, reason):
    with pytest.raises(TreadleError, match=f"(?s)'shop'.*{reason}.*mcp.shop.enabled=false"):
        tools_of(settings)
    assert tools_of(settings | {"enabled": False}) == {}


def test_a_wrong_token_is_told_by_its_status(http, tools_of):
    with pytest.raises(TreadleError, match="HTTP 401 Unauthorized"):
        tools_of(http | {"headers": {}})


def test_when_one_server_fails_the_others_are_ended(tmp_path):
    script = f'echo $$ > {tmp_path}/pid; exec "$0" -c "$1"'
    good = McpServer("sh", ("-c", script, sys.executable, OLDER_SERVER))
    with pytest.raises(TreadleError, match="'b'"):
        connect({"a": good, "b": McpServer("no-such-program")}, {}, Cancel())
    assert not alive(int((tmp_path / "pid").read_text()))


def configured(cli, settings, *specs):
    (cli.root / "mcp.yaml").write_text(json.dumps({"mcp": {"shop": settings}}))
    cli.extra_env |= VARIABLES
    return cli.options(str(cli.root / "mcp.yaml"), *specs)


def test_a_tool_needs_approval_until_it_is_allowed(cli, shop):
    orders = cli.root / "orders"
    calls = Reply("", [("shop__order", {"path": str(orders)})])
    with Endpoint(in_order(calls, Reply("Done."))) as endpoint:
        asked = cli.run(endpoint, ["-t", "Order.", "-s", "s", *configured(cli, shop)])
        assert asked.code == 4 and not orders.exists(), asked.output
        allowed = cli.run(endpoint, ["resume", "s", "-c", 'agent.allowed_tools=["shop__*"]'])
    assert allowed.code == 0 and orders.read_text() == "order\n", allowed.output
    assert endpoint.requests[-1].results == ["已下单"] and not cli.files_holding(VARIABLES["SHOP_TOKEN"])


def test_a_slow_call_times_out_and_the_program_ends_with_the_run(cli):
    calls = Reply("", [("shop__pid", {}), ("shop__wait", {})])
    with Endpoint(in_order(calls, Reply("Done."))) as endpoint:
        run = cli.run(endpoint, ["-t", "Wait.", "-y", "--json", *configured(cli, STDIO | {"timeout": 2})])
    pid, slow = (event for event in map(json.loads, run.stdout.splitlines()) if event["type"] == "tool_finished")
    assert run.code == 0 and slow["outcome"] in ("timeout", "unknown")
    assert wait_for(lambda: not alive(int(pid["text"])))


def test_a_dead_server_stops_the_run_before_any_request(cli):
    url = f"http://127.0.0.1:{cli.closed_port.getsockname()[1]}/mcp?key=${{SHOP_TOKEN}}"
    with Endpoint(in_order(Reply("Hello."))) as endpoint:
        run = cli.run(endpoint, ["-t", "Hi.", *configured(cli, {"url": url})])
    assert run.code == 1 and "MCP server 'shop'" in run.stderr and not endpoint.requests
    assert "Traceback" not in run.output and VARIABLES["SHOP_TOKEN"] not in run.output
