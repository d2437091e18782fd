"""The shell code that hands a command to its interpreter."""

import re
from collections.abc import Mapping, Sequence
from shlex import join, quote

Invocation = tuple[Sequence[str], Mapping[str, str]]  # arguments, and variables to add

_SHELL = re.compile(r"(^|[/\\])(ba|da|a|k|mk|z)?sh(\.exe)?$")
_LOGIN = re.compile(r"--login$|-[a-z]*l[a-z]*$")

# The text travels in a variable, or if it is too long for one, on descriptor 3. The code that runs it is in variables
# too, so that the command line has no word for `pkill -f` to match.
_COMMAND_LINE = '$TREADLE_1 "$TREADLE_2"'
_EVALUATE = '_text=${TREADLE_COMMAND-$(cat <&3)}; unset TREADLE_COMMAND TREADLE_1 TREADLE_2; exec 3<&-; eval " $_text"'
_LONGEST_IN_A_VARIABLE = 30000  # characters, of up to four bytes; Linux allows 128 KiB
_HAND_OVER = f"""\
export TREADLE_COMMAND="$1"
if [ "${{#1}}" -gt {_LONGEST_IN_A_VARIABLE} ]; then unset TREADLE_COMMAND; exec 3<<END
$1
END
fi"""

# /etc/profile often resets PATH, and with it an image's toolchain. Keep both: the profile's additions come first.
_MERGE_PATH = (
    '_new=; IFS=:; for _dir in $PATH; do case :$TREADLE_PATH: in *:"$_dir":*) ;; *) _new=$_new$_dir:;; esac; done; '
    "PATH=$_new$TREADLE_PATH; IFS=' \t\n'; unset TREADLE_PATH _new _dir; "
)


def shell_functions(interpreter: Sequence[str], variables: Mapping[str, str]) -> str:
    """Define `prepare`, which exports the variables, and `launch COMMAND`, which becomes the interpreter.

    It does so through the program in $_detach, if that is set.
    """
    return f"prepare() {{ {_export(variables)}; }}\nlaunch() {{\n{_launch(interpreter)}\n}}\n"


def invocation(interpreter: Sequence[str], command: str) -> Invocation | None:
    """The arguments and variables that `launch` would arrive at, in the usual case that needs no shell to work out."""
    if _is_shell(interpreter) and not _is_login(interpreter) and len(command) <= _LONGEST_IN_A_VARIABLE:
        return [*interpreter, _COMMAND_LINE], {**_evaluating(_EVALUATE), "TREADLE_COMMAND": command}
    return None


def waiting_bash(interpreter: Sequence[str], variables: Mapping[str, str]) -> Invocation | None:
    """A bash that reads its command, up to a NUL. Not one with a start-up file, which may change in the meantime."""
    if tuple(interpreter) != ("bash", "-c") or "BASH_ENV" in variables:
        return None
    wait = 'IFS= TMOUT= builtin read -rd "" TREADLE_COMMAND || exit; exec </dev/null; SECONDS=0; '
    return [*interpreter, _COMMAND_LINE], _evaluating(wait + _EVALUATE)


def launching_script(interpreter: Sequence[str], command: str) -> str:
    """For any case. The braces keep a script that was cut short from running."""
    return f"_detach=\n{shell_functions(interpreter, {})}{{ launch {quote(command)}; }} </dev/null\n"


def _launch(interpreter: Sequence[str]) -> str:
    become = f"exec $_detach {join(interpreter)}"
    if not _is_shell(interpreter):
        return f'{become} "$1"'
    exports = _export(_evaluating(_EVALUATE))
    if _is_login(interpreter):
        exports = f'{_export(_evaluating(_MERGE_PATH + _EVALUATE))} TREADLE_PATH="$PATH"'
    return f"{_HAND_OVER}\n{exports}\n{become} {quote(_COMMAND_LINE)}"


def _evaluating(code: str) -> dict[str, str]:
    return {"TREADLE_1": "eval", "TREADLE_2": code}


def _export(variables: Mapping[str, str]) -> str:
    return " ".join(["export", *(f"{name}={quote(value)}" for name, value in variables.items())])


def _is_shell(interpreter: Sequence[str]) -> bool:
    return any(map(_SHELL.search, interpreter))


def _is_login(interpreter: Sequence[str]) -> bool:
    return any(map(_LOGIN.match, interpreter))
