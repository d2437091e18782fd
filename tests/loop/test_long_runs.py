"""Long runs in a small window."""

import itertools

from support.endpoint import Endpoint, Reply, bash
from support.runner import SUBMIT

TASK = "Fix the parser, and never touch vendor/legacy-7731."
WINDOW = 16_000
UNLIMITED = ("agent.cost_limit=0", "agent.step_limit=0")


def asks_for_a_summary(request):
    """It offers no bash, or it follows the latest steps with a user message that speaks of a summary."""
    kind, _, text = request.history[-1]
    return "bash" not in request.tools or (kind == "user" and request.results and "summar" in text.lower())


def long_run(steps, summary="Earlier steps listed numbers.", then=()):
    working = []

    def script(request):
        if asks_for_a_summary(request):
            return Reply(summary)
        working.append(request)
        n = len(working)
        if n == 3:
            return bash("seq 100 400; echo ticket-$((6*7))-colour=mauve; seq 100 400")
        if n <= steps:
            return bash(f"seq {n}000 {n}500")
        return then[n - steps - 1] if n - steps <= len(then) else SUBMIT

    return script, working


def test_a_known_window_is_never_overrun(cli, protocol):
    script, working = long_run(150)
    with Endpoint(script, window=WINDOW) as endpoint:
        run = cli.run(
            endpoint, cli.task_args(f"model.context_window={WINDOW}", *UNLIMITED, task=TASK, protocol=protocol)
        )
    assert run.code == 0 and not endpoint.violations and len(working) == 151
    assert max(request.tokens for request in endpoint.requests) <= WINDOW
    assert all(TASK in request.text for request in working)
    assert "150499" in working[-1].text


def test_an_unknown_window_is_learned_from_the_refusal(cli, protocol):
    script, _working = long_run(60)
    with Endpoint(script, window=WINDOW) as endpoint:
        run = cli.run(endpoint, cli.task_args(*UNLIMITED, task=TASK, protocol=protocol), seconds=30)
    assert run.code == 0 and cli.exit_status == "Submitted" and not endpoint.violations
    assert sum(request.tokens > WINDOW for request in endpoint.requests) <= 2


def test_an_empty_summary_loses_nothing_that_matters(cli):
    script, working = long_run(400, summary="")
    with Endpoint(script, window=8000) as endpoint:
        run = cli.run(endpoint, cli.task_args("model.context_window=8000", *UNLIMITED, task=TASK))
    assert run.code == 0 and len(working) == 401 and TASK in working[-1].text


def test_what_left_the_window_can_be_recalled(cli):
    script, working = long_run(80, then=[Reply("", [("recall", {"query": "ticket-42"})])])
    with Endpoint(script, window=WINDOW) as endpoint:
        cli.run(endpoint, cli.task_args(f"model.context_window={WINDOW}", *UNLIMITED, task=TASK))
    assert "ticket-42-colour=mauve" not in working[-2].text
    assert "ticket-42-colour=mauve" in working[-1].text


def test_most_requests_extend_the_one_before(cli):
    """A prompt cache only pays while the earlier history stays byte for byte the same."""
    script, working = long_run(150)
    with Endpoint(script) as endpoint:
        cli.run(endpoint, cli.task_args("model.context_window=64000", *UNLIMITED, task=TASK))
    pairs = list(itertools.pairwise(working))
    assert len(pairs) == 150 and all(a.body["tools"] == b.body["tools"] for a, b in pairs)
    assert sum(b.history[: len(a.history)] != a.history for a, b in pairs) <= 15


def test_with_room_to_spare_nothing_is_rewritten(cli, protocol):
    script, working = long_run(60)
    with Endpoint(script) as endpoint:
        cli.run(endpoint, cli.task_args("model.context_window=200000", *UNLIMITED, task=TASK, protocol=protocol))
    assert len(endpoint.requests) == len(working) == 61
    assert all(b.history[: len(a.history)] == a.history for a, b in itertools.pairwise(working))


def test_thinking_from_before_a_compaction_is_not_sent_after_it(cli):
    """A thinking signature is bound to all that came before it, so a real service refuses these."""
    made_after, stale = {}, []

    def script(request):
        stale.extend(
            s for s, before in made_after.items() if s in request.text and request.history[: len(before)] != before
        )
        if asks_for_a_summary(request):
            return Reply("Earlier steps listed numbers.")
        n = len(made_after) + 1
        made_after[f"<SIG{n}>"] = request.history
        return bash(f"seq {n}000 {n}500", signature=f"<SIG{n}>") if n <= 50 else SUBMIT

    with Endpoint(script, window=WINDOW) as endpoint:
        run = cli.run(
            endpoint, cli.task_args(f"model.context_window={WINDOW}", *UNLIMITED, task=TASK, protocol="messages")
        )
    assert run.code == 0 and len(made_after) == 51 and not stale
