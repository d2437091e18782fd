"""Git inside an instance's environment. It works on a copy of the index, so the model sees no trace of it."""

from pathlib import Path
from shlex import join, quote

from treadle.config.schema import RunSettings
from treadle.core.cancel import Cancel
from treadle.core.text import one_line
from treadle.environments.base import Environment
from treadle.environments.transfer import capture
from treadle.workspace.repository import repository_root

_SCRATCH_INDEX = """\
scratch=$(mktemp -d) && index=$(git rev-parse --git-path index) && objects=$(git rev-parse --git-path objects) || exit
trap 'rm -rf "$scratch"' EXIT
objects=$(cd "$objects" && pwd)
[ ! -f "$index" ] || cp -p "$index" "$scratch/index" || exit
export GIT_INDEX_FILE="$scratch/index"
if [ ! -w "$objects" ]; then  # as in a sandbox
    export GIT_ALTERNATE_OBJECT_DIRECTORIES="$objects" GIT_OBJECT_DIRECTORY="${TMPDIR:-/tmp}/treadle-objects-$(id -u)"
    mkdir -p -m 700 "$GIT_OBJECT_DIRECTORY"
fi
git() { command git -c core.splitIndex=false -c core.safecrlf=false -c core.quotePath=true "$@"; }
"""

# Only a repository's own info/attributes outranks .gitattributes, so the objects are lent to one of ours.
_ALL_BINARY = """\
top=$(cd "./$(git rev-parse --show-cdup)" && pwd) && mkdir -p "$scratch/git/info" || exit
GIT_DEFAULT_HASH=$(git config extensions.objectFormat || echo sha1) command git init -q --bare "$scratch/git" || exit
echo '* -diff' > "$scratch/git/info/attributes"
export GIT_DIR="$scratch/git" GIT_WORK_TREE="$top" GIT_OBJECT_DIRECTORY="${GIT_OBJECT_DIRECTORY:-$objects}"
"""

_ABSENCE = """\
inside=$(git rev-parse --show-prefix 2>&1) || { echo "$inside"; exit 0; }
if [ "$inside" ] && git check-ignore -q .; then echo 'the repository around it ignores this folder'; fi
"""

# A repository that is mounted into the container is somebody's own, and is left alone.
_HIDE_FUTURE = """\
git rev-parse -q --verify HEAD >/dev/null && folder=$(git rev-parse --git-common-dir) || exit 0
[ "$(stat -c %d "$folder/")" = "$(stat -c %d /)" ] || exit 0
set -e
later=$(git for-each-ref --no-merged HEAD --format='option no-deref%0adelete %(refname)')
[ -z "$later" ] || echo "$later" | git update-ref --stdin
git reflog expire --expire=now --expire-unreachable=now --all
rm -rf "$folder"/*_HEAD "$folder"/worktrees "$folder"/objects/pack/*.keep "$folder"/objects/info/commit-graph*
git repack -adq
rm -f "$folder/objects/info/alternates"
git prune --expire=now
echo hidden
"""


class Repository:
    """Each method raises `TransferError` if git fails."""

    def __init__(self, environment: Environment, settings: RunSettings, output: Path) -> None:
        self._environment, self._exclude = environment, settings.exclude
        self._folder = folder = Path(environment.folder).resolve() if environment.folder else None
        # On this machine, the rest of the work tree may belong to other instances, or hold the batch's own files.
        self._scope = ["." if folder else ":/"]
        if folder and output.is_relative_to(folder):
            self._scope.append(f":(exclude,literal){output.relative_to(folder).as_posix()}")

    def absence(self, cancel: Cancel) -> str:
        """Why git cannot follow the working folder's files. Empty if it can."""
        if self._folder and not repository_root(self._folder):
            return "not a git repository"
        return one_line(capture(self._environment, _ABSENCE, cancel).decode(errors="replace"), 300)

    def hide_future(self, cancel: Cancel) -> bool:
        """Erase every commit that is not behind HEAD. Whether that was done."""
        return bool(capture(self._environment, _HIDE_FUTURE, cancel))

    def snapshot(self, cancel: Cancel) -> str:
        """The id of a tree that holds the files as they are now."""
        script = (
            f"{_SCRATCH_INDEX}git add --all --ignore-errors -- {join(self._scope)}\n"
            "[ $? -le 1 ] && git write-tree"  # 1 is a file that git cannot hold, such as an empty repository
        )
        return capture(self._environment, script, cancel).decode().strip()

    def diff(self, start: str, end: str, cancel: Cancel, *, binary: bool = False) -> bytes:
        """With `binary`, text files get binary hunks too."""
        paths = [*self._scope, *(f":(exclude,glob){pattern}" for pattern in self._exclude)]
        return self._compare(f"{_ALL_BINARY * binary}git diff-tree --patch --binary", start, end, paths, cancel)

    def excluded(self, start: str, end: str, cancel: Cancel) -> list[str]:
        """The changed files that `diff` leaves out."""
        paths = [f":(glob){pattern}" for pattern in self._exclude]
        names = self._compare("git diff-tree --name-only -z", start, end, paths, cancel) if paths else b""
        return names.decode(errors="replace").split("\0")[:-1]

    def _compare(self, command: str, start: str, end: str, paths: list[str], cancel: Cancel) -> bytes:
        if start == end:
            return b""
        arguments = join(["-r", "--ignore-submodules", start, end, "--", *paths])
        return capture(self._environment, f"{_SCRATCH_INDEX}{command} {arguments}", cancel)

    def objection(self, start: str, patch: str, cancel: Cancel) -> str:
        """What git says against applying the patch to that tree. Empty if it applies."""
        script = (
            f'{_SCRATCH_INDEX}cd "./$(git rev-parse --show-cdup)" && git read-tree {quote(start)} || exit\n'
            f"said=$(printf %s {quote(patch)} | git apply --cached --check --whitespace=nowarn 2>&1)"
            ' || echo "${said:-git apply failed}"'
        )
        return capture(self._environment, script, cancel).decode(errors="replace").strip()
