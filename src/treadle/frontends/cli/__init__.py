"""The command line. Only the module of the command that is asked for is loaded."""

import gc
import io
import os
import sys

COMMANDS = {
    "resume": ("run:resume", "Finish a turn that was cut short."),
    "sessions": ("sessions:command", "List, show, search, fork, rename, export, import or delete sessions."),
    "diff": ("workspace:diff_command", "Show what the latest turn changed."),
    "undo": ("workspace:undo_command", "Take back the latest turn, files and conversation."),
    "redo": ("workspace:redo_command", "Bring back the turn that was undone."),
    "inspect": ("inspect:command", "Browse sessions, trajectories and batches."),
    "batch": ("batch:command", "Run a data set of tasks."),
    "report": ("report:command", "Summarise and compare batches."),
    "config": ("config:command", "Set up, show or change settings and keys."),
    "doctor": ("doctor:command", "Check the install, and name the cure for each fault."),
    "prune": ("prune:command", "Remove containers that treadle left behind."),
    "acp": ("acp:command", "Serve an editor over the Agent Client Protocol."),
}


def main() -> None:
    gc.disable()  # loading modules makes many objects and no garbage
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        sys.exit(_dispatch(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # the reader has gone, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def _dispatch(arguments: list[str]) -> int:
    from importlib import import_module

    import click

    from treadle.core.errors import TreadleError
    from treadle.core.text import visible

    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    target, program = "run:command", "treadle"
    if arguments and arguments[0] in COMMANDS:
        target, program = COMMANDS[arguments[0]][0], f"treadle {arguments.pop(0)}"
    module, name = target.split(":")
    try:
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), name)
        gc.freeze()
        gc.enable()
        code = command.main(arguments, program, standalone_mode=False, help_option_names=["-h", "--help"])
    except TreadleError as error:
        click.echo(f"treadle: {visible(str(error))}", err=True)
        return error.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 130
    return code if isinstance(code, int) else 0
