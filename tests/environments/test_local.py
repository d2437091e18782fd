import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import Sleeper, output_of, run, start
from support.endpoint import Endpoint, Reply, bash, in_order
from support.needs import need
from support.runner import MARKER, alive, family, status, wait_for

from treadle import LocalEnvironment
from treadle.core.cancel import Cancel
from treadle.core.errors import Cancelled, ConfigError, EnvironmentLost
from treadle.core.providers import KEY_VARIABLES
from treadle.environments.frames import Frames

_IMPORT_PATH = {"PYTHONPATH": ":".join(sys.path)}


def test_starting_makes_no_process(work):
    before = family(os.getpid())
    with LocalEnvironment(cwd=work) as environment:
        assert start(environment) == {"folder": str(work)} and family(os.getpid()) == before


def test_model_keys_are_withheld_and_the_users_own_tokens_are_not(make, monkeypatch):
    names = [
        "ANTHROPIC_AUTH_TOKEN",
        "PORTKEY_VIRTUAL_KEY",
        "TREADLE_API_KEY",
        "GROQ_API_KEY",
        "GITHUB_TOKEN",
        "STRIPE_API_KEY",
    ]
    for name in names:
        monkeypatch.setenv(name, name.lower())
    environment = make("local", forward_env=["GROQ_API_KEY"])
    assert output_of(environment, f"echo ${' $'.join(names)}") == "groq_api_key github_token stripe_api_key\n"


def test_the_key_of_every_provider_is_withheld(make, monkeypatch):
    for name in KEY_VARIABLES:
        monkeypatch.setenv(name, "model-key")
    assert "model-key" not in output_of(make("local"), "env")


def test_a_projects_dotenv_never_reaches_a_command(cli):
    (cli.work / ".env").write_text("DATABASE_URL=development\n")
    with Endpoint(in_order(bash("echo ${DATABASE_URL-unset}"), Reply("Done."))) as endpoint:
        cli.run(endpoint, cli.task_args())
    assert endpoint.requests[1].results == ["unset\n"]


def test_a_folder_that_is_replaced_is_followed_and_one_that_is_gone_is_lost(make, work):
    environment = make("local")
    identity = start(environment)
    output_of(environment, "touch old")
    shutil.rmtree(work)
    (work / "new").mkdir(parents=True)
    assert output_of(environment, "ls") == "new\n"
    shutil.rmtree(work)
    for attempt in (lambda: run(environment, "true"), lambda: start(environment, identity)):
        with pytest.raises(EnvironmentLost, match=str(work)):
            attempt()


def test_odd_names_and_broken_text(work, monkeypatch):
    odd = work / os.fsdecode(b"it's $a \xff \xe6\xbc\xa2")
    odd.mkdir()
    monkeypatch.chdir(odd)
    with LocalEnvironment() as environment:
        assert [run(environment, "pwd") for _ in range(2)] == [(0, bytes(odd) + b"\n")] * 2
        assert output_of(environment, "echo \ud83d") == "\ufffd\n"


def test_an_environment_that_is_dropped_ends_its_jobs(work):
    sleeper, environment = Sleeper(), LocalEnvironment(cwd=work)
    output_of(environment, f"{sleeper} >/dev/null 2>&1 &")
    assert wait_for(sleeper.count)
    del environment
    assert wait_for(lambda: not sleeper.count())


def test_a_command_runs_once_even_if_the_shell_that_waited_for_it_was_killed(make):
    environment, before = make("local"), family(os.getpid())
    output_of(environment, "true")
    _kill_all(set(family(os.getpid())) - set(before))
    assert run(environment, "echo once >> log; cat log") == (0, b"once\n")


def test_a_later_command_finds_what_a_first_one_does(make, monkeypatch):
    for name in ("cd", "read"):
        monkeypatch.setenv(f"BASH_FUNC_{name}%%", "() { echo noise; false; }")
    environment = make("local")
    look = "echo $? $# $- $0 $LINENO; env | grep -v ^TREADLE_JOB_ | sort; readlink /proc/$$/fd/0; ls /proc/$$/fd; cat"
    assert output_of(environment, look) == output_of(environment, look)


def _kill_all(processes):
    assert processes
    for pid in processes:
        os.kill(pid, signal.SIGKILL)
    assert wait_for(lambda: not any(map(alive, processes)))


def test_one_helper_serves_many_environments_and_leaves_with_the_last(make):
    before, sleeper = set(family(os.getpid())), Sleeper()
    first, *others = environments = [make("local") for _ in range(30)]
    for environment in environments * 2:
        output_of(environment, "true")
    assert len(set(family(os.getpid())) - before) <= 2
    output_of(first, f"exec >/dev/null 2>&1; env -i {sleeper} & setsid {sleeper} &")
    assert wait_for(lambda: sleeper.count() == 2)
    for environment in others:
        environment.close()
    assert sleeper.count() == 2
    first.close()
    assert wait_for(lambda: not sleeper.count()) and set(family(os.getpid())) <= before


@contextmanager
def _program(code, *arguments):
    """A Python program that has the environments `one` and `two`."""
    opening = """if True:
        import os, signal, sys, treadle
        from support.commands import run
        one, two = treadle.LocalEnvironment(), treadle.LocalEnvironment()"""
    command, variables = [sys.executable, "-uc", opening + code, *arguments], _IMPORT_PATH
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | variables
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_hard_kill_ends_untagged_jobs_of_every_environment_even_after_the_helper_was_killed():
    sleeper = Sleeper()
    code = """
        print(run(one, f"env -i {sys.argv[1]} >/dev/null 2>&1 &"))
        input()
        run(two, f"exec env -i {sys.argv[1]}")
    """
    with _program(code, str(sleeper)) as program:
        program.stdout.readline()
        _kill_all(family(program.pid)[1:])
        program.stdin.write(b"\n")
        program.stdin.flush()
        assert wait_for(lambda: sleeper.count() == 2)
    assert wait_for(lambda: not sleeper.count())


def test_a_forked_copy_neither_ends_the_jobs_of_its_parent_nor_keeps_its_own():
    parents, childs = Sleeper(), Sleeper()
    code = """
        run(one, f"{sys.argv[1]} >/dev/null 2>&1 &")
        if not os.fork():
            run(one, f"{sys.argv[2]} >/dev/null 2>&1 & sleep 0.2")
            sys.exit()
        os.wait()
        print(run(one, "echo fine"))
        input()
    """
    with _program(code, str(parents), str(childs)) as program:
        assert program.stdout.readline() == b"(0, b'fine\\n')\n"
        assert wait_for(lambda: not childs.count()) and parents.count() == 1
    assert wait_for(lambda: not parents.count())


def test_a_forked_copy_that_lives_on_does_not_keep_jobs_from_ending():
    sleeper = Sleeper()
    code = """
        run(one, f"{sys.argv[1]} >/dev/null 2>&1 &")
        if not os.fork():
            print(os.getpid())
        signal.pause()
    """
    with _program(code, str(sleeper)) as program:
        copy = int(program.stdout.readline())
        assert wait_for(sleeper.count)
    try:
        assert wait_for(lambda: not sleeper.count())
    finally:
        os.kill(copy, signal.SIGKILL)


def test_a_job_that_left_its_group_is_found_when_process_1_is_no_ancestor(work):
    need(os.geteuid() == 0 and shutil.which("nsenter"), "root and nsenter")
    sleeper = Sleeper()
    code = f"""if True:
        import treadle
        from support.commands import run
        with treadle.LocalEnvironment() as environment:
            assert run(environment, "setsid {sleeper} >/dev/null 2>&1 & sleep 0.3") == (0, b"")
    """
    with subprocess.Popen(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sleep", "280"]) as holder:
        try:
            assert wait_for(lambda: [status(pid, "Name") for pid in family(holder.pid)][1:] == ["sleep"])
            enter = ["nsenter", "--pid", "--mount", "--target", str(family(holder.pid)[1])]
            subprocess.run([*enter, sys.executable, "-c", code], env=os.environ | _IMPORT_PATH, check=True)
            assert wait_for(lambda: not sleeper.count())
        finally:
            holder.kill()


def test_a_program_that_ignores_its_children_still_gets_exit_codes_and_ends_jobs():
    sleeper = Sleeper()
    code = """
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        print(run(one, f"{sys.argv[1]} >/dev/null 2>&1 & echo failed; exit 3"))
        input()
    """
    with _program(code, str(sleeper)) as program:
        assert program.stdout.readline() == b"(3, b'failed\\n')\n" and wait_for(sleeper.count)
    assert wait_for(lambda: not sleeper.count())


def test_a_slow_reader_loses_no_output_and_is_told_of_no_job(make):
    seen = bytearray()

    def slowly(data):
        seen.extend(data)
        time.sleep(1.1)

    assert make("local").run("echo first; sleep 0.3; echo second", slowly, Cancel(60)) == 0
    assert seen == b"first\nsecond\n"


def test_under_ssh_no_command_reads_bashrc(make, work, monkeypatch):
    (work / ".bashrc").write_text("export OPENAI_API_KEY=from-bashrc\n")
    for name, value in {"HOME": str(work), "SSH_CLIENT": "192.0.2.1 1 22", "SHLVL": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("BASH_ENV", raising=False)
    environment = make("local")
    assert [output_of(environment, f"echo $OPENAI_API_KEY #{'x' * size}") for size in (0, 0, 40_000)] == ["\n"] * 3


def test_a_background_job_adds_nothing_to_a_submission(cli):
    with Endpoint(in_order(bash(f"sleep 20 & echo {MARKER}; echo the patch"))) as endpoint:
        cli.run(endpoint, cli.task_args())
    assert cli.trajectory["info"]["submission"] == "the patch\n"


def test_a_start_up_file_is_read_anew_for_each_command(make, work):
    environment = make("local", env={"BASH_ENV": str(work / "rc")})
    output_of(environment, "true")
    (work / "rc").write_text("FROM_RC=yes")
    assert output_of(environment, "echo $FROM_RC") == "yes\n"


def test_an_interpreter_that_is_no_shell(make):
    assert output_of(make("local", interpreter=[sys.executable, "-c"]), "print(6 * 7)") == "42\n"


def test_an_agent_that_ignores_ctrl_c_does_not_pass_that_on(work):
    agent = "from support.commands import run; import treadle; print(run(treadle.LocalEnvironment(), 'kill -INT $$'))"
    launcher = ["bash", "-c", 'trap "" INT; exec "$@"', "bash", sys.executable, "-c", agent]
    assert subprocess.check_output(launcher, cwd=work, env=os.environ | _IMPORT_PATH) == b"(130, b'')\n"


def test_a_real_keyboard_interrupt_stops_the_command(make):
    environment, sleeper = make("local"), Sleeper()
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(environment, f"{sleeper} & sleep 0.2; kill -INT {os.getpid()}; wait")
    finally:
        signal.signal(signal.SIGINT, usual)
    assert sleeper.count() == 0 and run(environment, "echo next") == (0, b"next\n")


def test_many_live_at_once_on_few_descriptors_with_high_numbers(work):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    padding = [os.open(os.devnull, os.O_RDONLY) for _ in range(1024)]
    before, environments = len(os.listdir("/proc/self/fd")), [LocalEnvironment(cwd=work) for _ in range(40)]
    try:
        assert {output_of(environment, "echo hi") for environment in environments} == {"hi\n"}
        assert len(os.listdir("/proc/self/fd")) - before < 3 * len(environments)
    finally:
        for environment in environments:
            environment.close()
        after = len(os.listdir("/proc/self/fd"))
        for descriptor in padding:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert after <= before


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cwd": "/no/such/folder"}, "not a folder"),
        ({"image": "python"}, "--environment-class docker"),
        ({"network": False}, "cannot cut the network"),
        ({"env": {"A-B": "1"}}, "'A-B'"),
        ({"timout": 3}, "Did you mean 'timeout'"),
        ({"forward_env": "HOME"}, "forward_env"),
    ],
)
def test_bad_settings_are_named(keys, words):
    with pytest.raises(ConfigError, match=words):
        start(LocalEnvironment(**keys))


MARK = b"\x1emark"
OUTPUT = st.lists(st.sampled_from([b"\x1e", b"\x1emar", b"x", b"\n", b"\0"])).map(b"".join)


@given(st.lists(OUTPUT, min_size=1), st.data())
def test_frames_are_found_however_the_stream_is_cut_or_interrupted(outputs, data):
    stream = bytearray((MARK + b" exit 3\n").join(outputs))

    def receive(cancel):
        if (size := data.draw(st.integers(0, 9))) == 9:
            raise Cancelled
        piece, stream[:] = stream[: size + 1], stream[size + 1 :]
        return bytes(piece)

    frames, found = Frames(receive, MARK), [bytearray()]
    while True:
        try:
            if not (words := frames.next(found[-1].extend, Cancel())):
                break
            assert words == ["exit", "3"]
            found.append(bytearray())
        except Cancelled:
            continue
    assert found == outputs
