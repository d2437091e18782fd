from support.endpoint import Endpoint, Reply, bash, in_order
from support.runner import commit_all

DONE = Reply("All done.")


def test_the_demo_keeps_two_windows_apart(talk):
    terminal = talk(flags=["--demo"], model=())
    terminal.enter("计算 (17+25)*3")
    terminal.sees("= 126")
    terminal.enter("/switch window-2")
    terminal.enter("回顾")
    terminal.sees("No questions yet")
    terminal.enter("/switch window-1")
    terminal.enter("回顾")
    terminal.sees("1. 计算 (17+25)*3")
    terminal.enter("/sessions")
    terminal.enter("/quit")
    assert terminal.exit_code() == 0
    listing = terminal.text.rpartition("/sessions")[2]
    assert "* window-1" in listing and "  window-2" in listing
    assert not terminal.requests


def test_a_first_run_finds_the_key_in_the_environment(talk, cli):
    cli.extra_env["OPENAI_API_KEY"] = ""
    terminal = talk(model=())
    terminal.sees("ANTHROPIC_API_KEY is set")
    terminal.press("\r")
    terminal.enter("hello")
    terminal.sees("Fine.")
    assert terminal.requests[0].protocol == "messages"
    assert len(terminal.text.split()) < 50  # words, since the rows depend on how paths and random names wrap


def test_a_first_run_without_a_key_offers_the_demo(talk, cli):
    cli.extra_env |= {"OPENAI_API_KEY": "", "ANTHROPIC_API_KEY": ""}
    terminal = talk(model=())
    terminal.sees("demo")
    terminal.press("demo\r")
    terminal.enter("calc 6*7")
    terminal.sees("= 42")
    assert "window-1" in cli.run(None, ["sessions", "list", "--demo"]).stdout
    assert "window-1" not in cli.run(None, ["sessions", "list"]).stdout


def test_a_first_run_asks_for_provider_model_and_key_and_the_second_does_not(talk, cli):
    cli.extra_env |= {
        "OPENAI_API_KEY": "",
        "ANTHROPIC_API_KEY": "",
        "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
    }
    key, first = "sk-typed-0123456789abcdefghij", talk(model=())
    for question, answer in [("Provider", "openai"), ("Model", "gpt-4o"), ("(not shown)", key)]:
        first.until(lambda: question in first.cursor_line)  # noqa: B023
        first.press(answer + "\r")
    first.ready()
    for terminal in (first, talk(model=())):
        terminal.enter("hello")
        terminal.sees("Fine.")
        [request] = terminal.requests
        assert (request.body["model"], request.headers["authorization"]) == ("gpt-4o", f"Bearer {key}")
        assert key not in terminal.raw
    assert cli.files_holding(key) == [cli.home / "treadle" / ".env"]


def test_an_unknown_command_is_never_sent_but_a_path_is(talk):
    terminal = talk()
    for text in ("/sesions", "/", "/undo everything", "/switch", "/switch \x16\x07", "/redo", "/compact", "/fork"):
        terminal.enter(text)
    terminal.sees("✗", 8)
    assert "Did you mean /sessions?" in terminal.text
    assert not terminal.requests
    terminal.enter("/etc/hosts is what?")
    terminal.sees("Fine.")


def test_help_lists_the_commands_and_exit_leaves(talk):
    terminal = talk()
    terminal.enter("/h")
    terminal.enter("/exit")
    assert terminal.exit_code() == 0
    names = "/help /m /new /switch /sessions /fork /model /compact /cost /diff /undo /redo /quit /ask /c /y /u"
    assert {line.split()[0] for line in terminal.lines if line} >= set(names.split())


def test_the_users_own_commands_reach_the_model_later(talk):
    terminal = talk()
    terminal.enter("!echo one-$((1+1))")
    terminal.sees("│ one-2")
    terminal.enter("/u")
    terminal.enter("echo two-$((2+2)); exit 3", "$ Type")
    terminal.sees("exit code 3")
    terminal.enter("/y", "$ Type")
    terminal.sees("· yolo ·")
    assert not terminal.requests
    terminal.enter("what did I do?")
    terminal.sees("Fine.")
    assert "one-2" in terminal.requests[0].text and "two-4" in terminal.requests[0].text


def test_a_turn_ends_with_its_files_and_can_be_taken_back(talk, cli):
    (cli.work / "a.txt").write_text("old\n")
    commit_all(cli.work)
    terminal = talk(bash("echo new > a.txt; touch b.txt"), DONE, flags=["change it", "-y"])
    terminal.sees("modified a.txt +1 -1")
    terminal.sees("added    b.txt")
    terminal.enter("/diff")
    terminal.sees("-old\n+new")
    terminal.enter("/undo")
    terminal.sees("Took back “change it”\n  restored    a.txt")
    assert (cli.work / "a.txt").read_text() == "old\n"
    terminal.enter("/redo")
    terminal.sees("restored    a.txt", 2)
    assert (cli.work / "a.txt").read_text() == "new\n"


def test_ask_changes_nothing_even_in_yolo_mode(talk, cli):
    terminal = talk(bash("touch made"), DONE, flags=["-y"])
    terminal.enter("/ask what is here?")
    terminal.sees("All done.")
    assert "$ touch made" in terminal.text and "Not run" in terminal.text
    assert not (cli.work / "made").exists()


def test_a_fork_remembers_and_a_new_session_does_not(talk):
    terminal = talk(flags=["remember plums", "-s", "main"])
    for text in ("/fork side", "and pears", "/new", "hello", "/switch main", "again"):
        terminal.enter(text)
    terminal.until(lambda: len(terminal.requests) == 4)
    known = [("plums" in request.text, "pears" in request.text) for request in terminal.requests[1:]]
    assert known == [(True, True), (False, False), (True, False)]
    assert terminal.lines.count("› remember plums") == 2


def test_a_session_in_use_is_not_switched_to(talk):
    talk(flags=["-s", "taken"]).ready()
    terminal = talk(flags=["-s", "mine"])
    terminal.enter("/switch taken")
    terminal.sees("✗")
    terminal.enter("/sessions")
    terminal.sees("* mine")


def test_compact_and_cost(talk):
    terminal = talk(Reply("Long story."), Reply("The gist."), DONE, flags=["tell"])
    terminal.enter("/compact")
    terminal.sees("Compacted")
    terminal.enter("more")
    terminal.enter("/cost")
    terminal.sees("60 out")
    assert "The gist." in terminal.requests[-1].text


def test_a_bare_model_name_stays_on_the_users_own_server(talk):
    with Endpoint(in_order(DONE)) as own:
        terminal = talk(flags=["-c", f"model.base_url={own.url}/v1"], model=["-m", "qwen3"])
        terminal.enter("/model gpt-oss")
        terminal.enter("hello")
        terminal.sees("All done.")
    assert own.requests[0].body["model"] == "gpt-oss"


def test_an_address_stays_with_its_provider_when_the_model_changes(talk):
    with Endpoint(in_order(DONE)) as own:
        terminal = talk(flags=["-c", f"model.base_url={own.url}/v1", "-c", "model.max_output_tokens=77"])
        for name in ("gpt-4o-mini", "anthropic/claude-sonnet-4-5", "openai/gpt-4o"):
            terminal.enter(f"/model {name}")
            terminal.enter("hello")
        terminal.enter("/model anthropic/claude-sonnet-4-5")
        terminal.enter("/new")
        terminal.enter("hello")
        terminal.sees("Fine.", 2)
    assert [(r.body["model"], 77 in r.body.values()) for r in own.requests] == [
        ("gpt-4o-mini", False),
        ("gpt-4o", True),
    ]
    assert [request.body["model"] for request in terminal.requests] == ["claude-sonnet-4-5"] * 2


def test_a_switch_names_the_folder_that_commands_will_run_in(talk, cli):
    with Endpoint(in_order(DONE)) as endpoint:
        cli.run(endpoint, [*cli.task_args(), "-s", "there"])
    there, cli.work = cli.work, cli.home
    terminal = talk(columns=200)
    terminal.enter("/switch there")
    terminal.sees(f"Session there, in {there}")
    terminal.enter("/new")
    terminal.sees(", in ~")
