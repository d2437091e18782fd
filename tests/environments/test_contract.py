"""What every environment promises, against the real thing."""

import io
import json
import re
import subprocess
import sys
import tarfile
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from shlex import quote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.commands import Sleeper, command_lines, output_of, run, start
from support.runner import wait_for

from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, EnvironmentLost
from treadle.environments.transfer import TransferError, capture, read_archive, read_file

NAMES = ["local", "bubblewrap", "docker", "podman", "apptainer", "swerex"]


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


@pytest.fixture
def environment(make, name):
    environment = make(name)
    start(environment)
    return environment


def until_printed(text, action):
    """A sink that acts once the command has got as far as printing the text."""
    seen = bytearray()

    def sink(data):
        before = text in seen
        seen.extend(data)
        if text in seen and not before:
            action()

    return sink, seen


def test_output_errors_and_exit_codes(environment):
    assert run(environment, "echo out; echo err >&2; printf end") == (0, b"out\nerr\nend")
    assert [run(environment, f"exit {code}") for code in (1, 7, 255)] == [(1, b""), (7, b""), (255, b"")]
    assert run(environment, "") == (0, b"")
    assert run(environment, "no-such-program")[0] == 127
    assert run(environment, "echo 'open")[0] == 2
    assert run(environment, "-x")[0] == 127


def test_each_command_gets_a_fresh_bash_on_the_same_files(environment):
    output_of(environment, "[[ a == a ]] && echo kept > file; export LEAK=1; f() { :; }; cd /; umask 777")
    assert output_of(environment, 'cat file; echo "$LEAK|$(type -t f)|$#|$PWD"') == f"kept\n||0|{environment.cwd}\n"


def test_bytes_and_text_pass_unchanged(environment):
    every_byte = "".join(f"\\{byte:03o}" for byte in range(256))
    assert run(environment, f"printf '{every_byte}'") == (0, bytes(range(256)))
    text = "naïve 漢字 🙂 $HOME `id` \\n \"'\r\x01\x7f\x1e\nEND\n"
    for padding in ("", "#" * 40_000):
        assert output_of(environment, f"cat <<'EOF'\n{text}EOF\n{padding}") == text


_AWKWARD = st.sampled_from(
    ["\x1e", "\x1e exit 0\n", "\nEND\n", "'", '"', "\\", "\n", "\r", "$(", "`", "\x01", "\x7f", "!", "é"]
)
_TEXTS = st.lists(_AWKWARD | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=4)).map("".join)
_LENGTHS = st.sampled_from([0, 3950, 29950, 65500]).flatmap(lambda edge: st.integers(edge, edge + 60))


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(text=_TEXTS, length=_LENGTHS, tail=st.binary(max_size=8), code=st.integers(0, 255))
def test_any_command_and_any_output_keep_their_bounds(environment, text, length, tail, code):
    """The lengths lie around those at which a command takes another route, or output fills a pipe."""
    text, escaped = "x" * length + text, "".join(f"\\{byte:03o}" for byte in tail)
    assert run(environment, f"printf %s {quote(text)}; printf '{escaped}' >&2; exit {code}") == (
        code,
        text.encode() + tail,
    )


def test_a_long_command(environment):
    assert output_of(environment, f"wc -c <<'EOF'\n{'é123456789' * 100_000}\nEOF").strip() == "1100001"


def test_nobody_is_waited_for(environment):
    assert output_of(environment, "cat; $EDITOR file; echo paged | $PAGER") == "paged\n"
    assert run(environment, "read < /dev/tty")[0] == 1


def test_signals_are_as_in_a_terminal(environment):
    assert run(environment, "yes | head -n 1") == (0, b"y\n")
    assert [run(environment, f"kill -{signal} $$; echo alive") for signal in ("INT", "PIPE")] == [
        (130, b""),
        (141, b""),
    ]


def test_a_timeout_keeps_the_output_and_ends_every_child(environment):
    sleeper, earlier = Sleeper(), Sleeper()
    output_of(environment, f"{earlier} >/dev/null 2>&1 &")
    output = bytearray()
    children = f"{sleeper} & (setsid {sleeper} &); env -i setsid {sleeper} & trap '' TERM; {sleeper}"
    with pytest.raises(Cancelled):
        environment.run(f"echo so far; {children}", output.extend, Cancel(3))
    assert output.startswith(b"so far\n")
    assert wait_for(lambda: sleeper.count() == 0, 5) and earlier.count() == 1
    assert run(environment, "echo next") == (0, b"next\n")


def test_a_cancel_from_another_thread_lets_the_command_tidy_up(environment):
    sleeper, cancel = Sleeper(), Cancel()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(environment.run, f"trap 'touch tidied' EXIT; {sleeper}", lambda _: None, cancel)
        assert wait_for(sleeper.count)
        cancel.cancel()
        assert isinstance(running.exception(30), Cancelled)
    assert sleeper.count() == 0 and run(environment, "test -e tidied") == (0, b"")


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_exception_in_the_sink_stops_the_command(environment, error):
    def fail():
        raise error

    sleeper = Sleeper()
    with pytest.raises(error):
        environment.run(f"{sleeper} & yes", until_printed(b"y", fail)[0], Cancel())
    assert sleeper.count() == 0 and run(environment, "echo next") == (0, b"next\n")


def test_a_cancel_at_any_moment_leaves_it_usable(environment):
    sleeper, earlier = Sleeper(), Sleeper()
    output_of(environment, f"{earlier} >/dev/null 2>&1 &")
    for seconds in (0, 0.0002, 0.001, 0.003, 0.01):
        with pytest.raises(Cancelled):
            run(environment, f"echo stale; {sleeper}", seconds)
        assert run(environment, "echo next") == (0, b"next\n")
    assert (sleeper.count(), earlier.count()) == (0, 1)


def test_a_background_job_prints_on_unseen_and_unblocked(environment):
    job = "(until [ -e go ]; do sleep 0.05; done; head -c 3000000 /dev/zero; touch printed; exec yes) &"
    assert b"background job is still running" in run(environment, job)[1]
    assert run(environment, "touch go; until [ -e printed ]; do sleep 0.05; done; echo mine") == (0, b"mine\n")


def test_output_that_comes_just_after_the_shell_exits_is_kept(environment):
    assert run(environment, "(sleep 0.15; echo late) & echo early") == (0, b"early\nlate\n")


def test_close_ends_every_job(environment):
    sleeper = Sleeper()
    output_of(environment, f"exec >/dev/null 2>&1; {sleeper} & setsid {sleeper} & env -i {sleeper} &")
    assert wait_for(lambda: sleeper.count() == 3)
    environment.close()
    assert wait_for(lambda: sleeper.count() == 0, 5)


def test_a_command_is_told_once_to_stop_and_may_print_as_it_tidies_up(environment):
    tidy = "trap 'head -c 200000 /dev/zero && touch tidied; exit' TERM; echo ready; while :; do sleep 0.05; done"
    cancel = Cancel(60)
    sink, seen = until_printed(b"ready", cancel.cancel)
    with pytest.raises(Cancelled):
        environment.run(tidy, sink, cancel)
    assert seen.count(0) == 200_000 and run(environment, "test -e tidied") == (0, b"")


@pytest.mark.parametrize("name", ["local", "bubblewrap"])
def test_a_background_job_may_print_as_it_tidies_up_at_the_close(environment, work):
    job = "trap 'sleep 0.05; echo stopping; touch tidied; exit' TERM; echo ready; while :; do sleep 0.05; done"
    assert output_of(environment, f"bash -c {quote(job)} &").startswith("ready")
    environment.close()
    assert (work / "tidied").exists()


def test_close_from_another_thread_cancels_the_command(environment):
    sleeper = Sleeper()
    closer = threading.Thread(target=lambda: wait_for(sleeper.count) and environment.close())
    closer.start()
    with pytest.raises(Cancelled):
        run(environment, str(sleeper))
    closer.join()
    assert sleeper.count() == 0


def test_a_hard_kill_of_the_agent_ends_every_job_and_keeps_the_files(name, keys_for, make):
    sleeper = Sleeper()
    agent = """if True:
        import json, sys
        from treadle.core.cancel import Cancel
        from treadle.environments.factory import environment_class
        name, keys, *commands = sys.argv[1:]
        if name == "swerex":
            import treadle.environments.swerex_link as link
            link.LEASE_SECONDS = 6
        environment = environment_class(name)(**json.loads(keys))
        print(json.dumps(environment.start(None, Cancel(), lambda _: None)), flush=True)
        for command in commands:
            environment.run(command, lambda _: None, Cancel())
    """
    commands = [f"echo kept > file; setsid {sleeper} >/dev/null 2>&1 &", f"{sleeper} & {sleeper}"]
    arguments = [sys.executable, "-c", agent, name, json.dumps(keys_for(name)), *commands]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        identity = json.loads(process.stdout.readline())
        running = wait_for(lambda: sleeper.count() == 3)
        process.kill()
    assert running and wait_for(lambda: sleeper.count() == 0)
    resumed = make(name)
    assert start(resumed, identity) == identity and output_of(resumed, "cat file") == "kept\n"


def test_another_file_system_is_never_taken_for_this_one(environment):
    assert start(environment) == start(environment, start(environment))
    with pytest.raises(EnvironmentLost):
        start(environment, {"kind": "container", "name": "../someone-else", "folder": "/elsewhere"})
    start(environment)
    assert run(environment, "echo new") == (0, b"new\n")


def test_huge_output_streams(environment):
    sizes = []
    tracemalloc.start()
    try:
        code = environment.run("head -c 200000000 /dev/zero", lambda data: sizes.append(len(data)), Cancel())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (code, sum(sizes)) == (0, 200_000_000) and peak < 60_000_000


def test_commands_that_turn_on_their_shell_do_no_harm(environment):
    sleeper = Sleeper()
    output_of(environment, f"{sleeper} >/dev/null 2>&1 &")
    for command, code in [
        ("kill 0", 143),
        ("kill -9 0", 137),
        ("sh -c 'kill -9 $PPID'", 137),
        ("exec true", 0),
        ("exec >&- 2>&- <&-; exit 4", 4),
        ("exec >/dev/null 2>&1; sleep 0.5; exit 5", 5),
        ("echo a\0b", 2),
    ]:
        assert run(environment, command)[0] == code, command
        assert run(environment, "echo next") == (0, b"next\n")
    assert sleeper.count() == 1


@pytest.mark.parametrize("name", NAMES[1:])
def test_commands_that_turn_on_the_supervisor_do_no_harm(environment):
    sleeper = Sleeper()
    output_of(environment, f"{sleeper} >/dev/null 2>&1 &")
    supervisor = "$(cut -d' ' -f4 /proc/$PPID/stat)"
    for command, code in [("kill $PPID", 0), ("kill -9 $PPID", 137), (f"kill {supervisor}", 0)]:
        assert run(environment, command)[0] == code, command
        assert run(environment, "echo next") == (0, b"next\n")
    assert sleeper.count() == 1
    run(environment, f"kill -9 {supervisor} $PPID")
    assert wait_for(lambda: run(environment, "echo next") == (0, b"next\n"))
    environment.close()
    assert wait_for(lambda: sleeper.count() == 0, 5)


def test_output_cannot_pass_for_a_frame(environment):
    imitation = "printf '\\036%s exit 0\\n\\036%s end\\n\\036' 0123456789abcdef01234567 \"$_mark\"; exit 5"
    assert run(environment, imitation) == (5, b"\x1e0123456789abcdef01234567 exit 0\n\x1e end\n\x1e")


def test_variables_arrive_but_no_command_line_shows_them_or_the_command(make, name, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "forwarded-secret")
    monkeypatch.setenv("OPENAI_API_KEY", "withheld-secret")
    environment = make(name, forward_env=["DEPLOY_TOKEN", "UNSET"], env={"COUNT": 3, "ODD": "it's $a\nb", "ON": True})
    lines, cancel = [], Cancel(60)
    sink, seen = until_printed(b"|true.", lambda: (lines.extend(command_lines()), cancel.cancel()))
    with pytest.raises(Cancelled):
        environment.run('echo "$DEPLOY_TOKEN|$OPENAI_API_KEY|$COUNT|$ODD|$ON."; sleep 99 # my-words', sink, cancel)
    assert seen.startswith(b"forwarded-secret||3|it's $a\nb|true.\n")
    assert not [line for line in lines if "forwarded-secret" in line or "my-words" in line]


@pytest.mark.parametrize("interpreter", [["bash", "-c"], ["bash", "-lc"]])
def test_a_shells_command_line_has_no_word_that_pkill_might_be_given(make, name, interpreter):
    environment = make(name, interpreter=interpreter, env={"HOME": "/nonexistent"})
    for padding in ("", "", "#" * 40_000):
        line = output_of(environment, f"cat /proc/$$/cmdline; true {padding}")
        assert re.findall("[a-z]+", line) == ["bash", interpreter[1][1:]]


def test_files_and_archives_come_back_exactly_despite_a_noisy_start_up_file(make, name):
    environment = make(name, env={"BASH_ENV": "./rc"})
    output_of(
        environment, r"mkdir 'a b'; printf '\0\377\r\n' > 'a b/x y'; echo 'echo noise; echo more >&2; set -ex' > rc"
    )
    assert read_file(environment, "a b/x y", Cancel(60)) == b"\0\377\r\n"
    assert capture(environment, "echo warning >&2; printf patch # comment", Cancel(60)) == b"patch"
    with tarfile.open(fileobj=io.BytesIO(read_archive(environment, "a b", Cancel(60)))) as archive:
        assert archive.extractfile("./x y").read() == b"\0\377\r\n"
    with pytest.raises(TransferError, match=r"exit code 1.*missing"):
        read_file(environment, "missing", Cancel(60))
    with pytest.raises(TransferError, match="over the limit"):
        capture(environment, "yes", Cancel(60), limit=1000)


def test_an_isolated_environment_sees_no_process_of_the_host(environment):
    sleeper = Sleeper()
    with subprocess.Popen(str(sleeper).split()) as outside:
        assert wait_for(sleeper.count)
        seen = run(environment, "cat /proc/[0-9]*/cmdline")[1].replace(b"\0", b" ")
        outside.kill()
    assert (str(sleeper).encode() in seen) != environment.isolated


def test_another_interpreter(make, name):
    assert output_of(make(name, interpreter=["sh", "-c"]), 'echo "$0"') == "sh\n"
    with pytest.raises(ConfigError, match="no-such-shell"):
        start(make(name, interpreter=["no-such-shell", "-c"]))
