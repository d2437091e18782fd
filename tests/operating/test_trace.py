import json

from support.endpoint import Endpoint, Reply, bash, error, in_order

TASK = ["-m", "openai/gpt-4o", "-y", "-s", "private-name", "-t", "private task"]


def run(cli):
    script = in_order(
        error(500, "private fault"),
        bash("echo private; exit 3", "private thought"),
        Reply(calls=[("private_tool", {})]),
        Reply("private answer"),
    )
    with Endpoint(script) as endpoint:
        return cli.run(endpoint, TASK)


def test_the_trace_has_the_facts_and_none_of_the_words(cli, home):
    run(cli)
    text = (home / "trace.jsonl").read_text()
    lines = {line["type"]: line for line in map(json.loads, reversed(text.splitlines()))}
    assert "private" not in text
    assert lines["retrying"]["attempt"] == 1 and lines["model_reply"]["usage"]["output_tokens"] == 20
    assert (lines["tool_finished"]["tool"], lines["tool_finished"]["exit_code"]) == ("bash", 3)
    assert (lines["turn_ended"]["status"], lines["turn_ended"]["step"]) == ("Answered", 3)


def test_a_full_trace_is_rotated(cli, home):
    (home / "trace.jsonl").write_text("{}\n" * 2_000_000)
    run(cli)
    assert (home / "trace.jsonl").stat().st_size < 10_000 < (home / "trace.1.jsonl").stat().st_size


def test_a_trace_that_cannot_be_written_is_mentioned_once(cli, home):
    (home / "trace.jsonl").mkdir()
    finished = run(cli)
    assert finished.code == 0 and finished.stderr.count("Cannot write the trace") == 1
