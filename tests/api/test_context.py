"""Compaction and recall, through the Python API."""

import re

import pytest
from support.scripts import of_type, results, sh, shown

from treadle import Agent, FunctionModel, ModelError, ModelReply, ScriptedModel, ToolCall, events, tool
from treadle.core.events import Native


@tool(read_only=True)
def page(number: int, filler: str = "word ") -> str:
    """A page."""
    return f"page-{number} " + filler * 400


class Windowed(FunctionModel):
    def __init__(self, function, window):
        super().__init__(function)
        self.window = window

    def context_window(self):
        return self.window


def wants_summary(prompt):
    return "replaced by a summary" in prompt.messages[-1].text


def reader(pages, summary, prompts, **arguments):
    numbers = iter(range(pages))

    def reply(prompt):
        if wants_summary(prompt):
            if isinstance(summary, Exception):
                raise summary
            return summary
        prompts.append(shown(prompt))
        number = next(numbers, None)
        return "Done." if number is None else ToolCall("page", {"number": number, **arguments})

    return reply


@pytest.mark.parametrize(
    "summary",
    [
        ModelReply("I cannot help with that.", stop="refusal"),
        ModelReply("I cannot finish thi", stop="cut"),
        ModelReply("I cannot wait.", calls=(ToolCall("page", {"number": 0}),)),
        ModelError("overloaded", "I cannot answer."),
    ],
)
def test_an_unusable_summary_gives_way_to_a_digest(summary):
    prompts = []
    with Agent(Windowed(reader(30, summary, prompts), 8000), tools=[page]) as agent:
        assert agent.run("Read on.").ok
    assert "I cannot" not in prompts[-1] and 'page {"number":0} (ok)' in prompts[-1]


def test_a_compaction_is_deep_is_paid_for_and_reuses_the_prefix():
    prompts = []
    with Agent(Windowed(reader(60, ModelReply("Gist.", cost=0.5), prompts), 20_000), tools=[page]) as agent:
        result = agent.run("Read on.")
        compactions = of_type(agent, events.Compacted)
    assert 2 <= len(compactions) <= 3 and not any(event.standalone for event in compactions)
    assert result.cost == 0.5 * len(compactions) and all(len(event.text) < 20_000 for event in compactions)


def test_chinese_is_counted_at_a_token_a_character():
    prompts = []
    with Agent(Windowed(reader(40, "Gist.", prompts, filler="汉字"), 8000), tools=[page]) as agent:
        assert agent.run("读下去。").ok
    assert max(map(len, prompts)) < 8000


def test_the_users_words_outlive_every_compaction_and_the_last_turns_are_quoted():
    answers = iter(range(100))
    model = Windowed(lambda p: "Gist." if wants_summary(p) else f"answer-{next(answers)} " + "word " * 150, 8000)
    with Agent(model, tools=[], config="context.keep_turns=6") as agent:
        while len(of_type(agent, events.Compacted)) < 2:
            agent.run(f"question-{(asked := len(of_type(agent, events.TurnStarted)))}?")
        text = of_type(agent, events.Compacted)[-1].text
    assert all(f"question-{n}?" in text for n in range(asked + 1))
    assert all(f"answer-{n} " in text for n in range(asked - 6, asked))


def test_a_task_that_cannot_fit_is_said_so_and_does_not_spoil_the_session():
    sizes = []

    def reply(prompt):
        sizes.append(len(shown(prompt)))
        if sizes[-1] > 8000:
            raise ModelError("overflow", "Too long.")
        return "Fine. " * 100

    with Agent(FunctionModel(reply), tools=[]) as agent:
        agent.run("Hello")
        result = agent.run("word " * 3000)
        assert result.error == "overflow" and "do not fit" in result.text and len(sizes) <= 5
        assert agent.run("A short one, then.").ok


def test_refused_reasoning_is_dropped_and_tried_once_more():
    signed, refusal = ModelReply("One.", native=Native("x", "signature")), ModelError("reasoning", "Bad signature.")
    model = ScriptedModel([signed, refusal, refusal])
    with Agent(model, tools=[]) as agent:
        agent.run("First")
        assert agent.run("Second").status == "ModelError"
    assert [prompt.messages[1].native for prompt in model.prompts[1:]] == [signed.native, None]


def test_recall_reads_the_middle_of_shortened_output(tmp_path):
    def reply(prompt):
        latest = prompt.messages[-1].text
        if found := re.search(r"entry (\d+), whole result, at offset (\d+)", latest):
            return ToolCall("recall", {"entry": int(found[1]), "offset": int(found[2])})
        if "characters left out" in latest:
            return ToolCall("recall", {"query": "退款 a->b"})
        return sh("seq 30000; printf '已退%s A-%sB\\n' 款 '>'; seq 30000") if latest == "Go" else "Done."

    with Agent(FunctionModel(reply), mode="yolo", folder=tmp_path) as agent:
        agent.run("Go")
        shortened, found, read = (result.text for result in results(agent))
    assert "退款" not in shortened and f"[{2 * 168_894 + 9 - 16_000:,} characters left out]" in shortened
    assert "已退款" in found and read.splitlines()[1:3] == ["退款 A->B", "1"] and len(read) < 7000


def test_recall_pages_through_matches_of_its_own_session_only():
    with Agent(ScriptedModel(["needle-elsewhere"]), tools=[]) as other:
        other.run("Hi")
    searches = [ToolCall("recall", {"query": "needle", "offset": offset}) for offset in (0, 8)]
    with Agent(ScriptedModel([*(f"needle-{n}." for n in range(10)), searches, "Done."]), tools=["recall"]) as agent:
        for _ in range(11):
            agent.run("Next")
        pages = [re.findall(r"needle-(\w+)", result.text) for result in results(agent)]
    assert pages == [list("98765432"), list("10")]


def test_a_refusal_that_states_no_window_brings_one_compaction_and_no_more():
    prompts, refusals = [], [ModelError("overflow", "Context size has been exceeded.")]
    read = reader(12, "Gist.", prompts)

    def reply(prompt):
        if len(prompts) == 2 and refusals:
            raise refusals.pop()
        return read(prompt)

    with Agent(FunctionModel(reply), tools=[page]) as agent:
        assert agent.run("Read on.").ok and len(of_type(agent, events.Compacted)) == 1


def test_an_overflow_that_nothing_can_cure_keeps_the_services_words():
    with Agent(ScriptedModel([ModelError("overflow", "The image exceeds 5 MB.")]), tools=[]) as agent:
        assert "exceeds 5 MB" in agent.run("Look.").text


def test_a_long_first_task_is_shortened_and_not_dropped_and_the_configured_window_counts():
    replies = iter(["Understood."])
    read = reader(30, "Gist.", [])
    model = FunctionModel(lambda prompt: next(replies, None) or read(prompt))
    with Agent(model, tools=[page], config="model.context_window=8000") as agent:
        agent.run("Spec begins. " + "rule " * 1500 + "Spec ends.")
        agent.run("Go on.")
        text = of_type(agent, events.Compacted)[0].text
    assert "Spec begins." in text and "Spec ends." in text and "Go on." in text


def test_a_window_too_small_for_the_task_is_asked_about_again():
    with Agent(ScriptedModel([ModelError("overflow", "Too long.", window=1000), "Fits now."]), tools=[]) as agent:
        assert agent.run("word " * 3000).error == "overflow"
        assert agent.resume().text == "Fits now."


def test_a_compaction_that_was_asked_for_outlives_a_failed_turn():
    model = ScriptedModel(["word " * 500, ModelError("overloaded", "Busy."), "Gist.", "Fine."])
    with Agent(model, tools=[]) as agent:
        agent.run("First")
        agent.run("Second")
        agent.compact()
        assert agent.run("Third").ok and "Gist." in shown(model.prompts[-1])
