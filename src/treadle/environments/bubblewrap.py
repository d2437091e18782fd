"""The sandbox: the user's own tools and working folder, and nothing else of the machine."""

import re
from contextlib import ExitStack
from pathlib import Path

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import ConfigError
from treadle.core.events import Json, Show
from treadle.environments.guarded import guarded_paths, real, reserved
from treadle.environments.link import Link, ProcessLink
from treadle.environments.local import LocalEnvironment
from treadle.environments.mounts import mount_arguments, plan_mounts
from treadle.environments.programs import first_installed

# Any variable may hold a secret, so only these pass, and those in `forward_env`.
_HARMLESS = re.compile(
    r"PATH|USER|LOGNAME|SHELL|TERM|TZ|LANG|LANGUAGE|LC_\w+|LD_LIBRARY_PATH|PYTHONPATH|VIRTUAL_ENV|CONDA_PREFIX|"
    r"CONDA_DEFAULT_ENV|GOROOT|GOPATH|(JAVA|CARGO|RUSTUP|VOLTA)_HOME|(PYENV|RBENV)_(ROOT|VERSION)|NVM_DIR|"
    r"SSL_CERT_(FILE|DIR)"
)
_INSTALL = "The sandbox needs it: apt install bubblewrap, or dnf install bubblewrap."
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class BubblewrapEnvironment(LocalEnvironment):
    name = "bubblewrap"
    can_cut_network = True
    isolated = True
    _needs_supervisor = True
    _has_worked = False
    _placeholders: ExitStack | None = None

    def _configure(self) -> None:
        super()._configure()
        network = "" if self.settings.network else ", and there is no network"
        self.description += f". It is a sandbox: only that folder keeps changes, .git is read-only{network}"

    def _attach(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        if system.name() != "Linux":
            raise ConfigError("The sandbox works only on Linux. Use --environment-class docker here, or WSL 2.")
        program = first_installed([self.settings.executable or "bwrap"], self.host.variables, _INSTALL)
        identity = super()._attach(previous, cancel, show)
        folder = Path(self.cwd)
        self._home = real(self.host.variables.get("HOME") or Path.home())
        if folder in (self._home, Path("/")):
            raise ConfigError(f"The sandbox would let commands change all of {folder}. Start it in a project's folder.")
        guarded, self._placeholders = guarded_paths(folder, self.host.variables), ExitStack()
        for path in guarded:
            self._placeholders.enter_context(reserved(path))
        mounts = plan_mounts(folder, self._home, guarded, self.settings, self.host).items()
        self._command = [
            *(program, "--unshare-all", "--cap-drop", "ALL", "--new-session", "--as-pid-1"),
            *(("--share-net",) if self.settings.network else ()),
            *mount_arguments(mount for mount in mounts if not mount[0].is_relative_to(folder)),
            *("--proc", "/proc", "--dev", "/dev", *self.settings.wrapper_args),
            *mount_arguments(mount for mount in mounts if mount[0].is_relative_to(folder)),
            *("--remount-ro", "/", "--chdir", "/"),
            # When process 1 ends, the kernel kills all the rest. This one ends with the supervisor.
            *("sh", "-c", '"$@"; exit', "sh", *self._shell()),
        ]
        return identity

    def _ready(self, cancel: Cancel) -> None:
        super()._ready(cancel)
        self._connected(cancel)
        self._has_worked = True

    def _let_go(self, *, keep_files: bool = False) -> None:
        super()._let_go(keep_files=keep_files)
        if self._placeholders:
            self._placeholders.close()

    def _open_link(self, cancel: Cancel) -> Link:
        variables = {name: value for name, value in self.host.variables.items() if _HARMLESS.fullmatch(name)}
        return ProcessLink(self._command, variables | {"HOME": str(self._home)})

    def _failure(self, said: str) -> Exception:
        if self._has_worked:
            return super()._failure(said)
        if not re.search("namespace|uid map|not permitted|permission denied", said, re.IGNORECASE):
            cure = "Check environment.readable, .writable and .wrapper_args."
        elif _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1":
            cure = (
                "AppArmor keeps bwrap from making user namespaces. To allow it, write this line to "
                f"/etc/apparmor.d/bwrap, and run `sudo systemctl reload apparmor`:\n"
                f"abi <abi/4.0>, profile bwrap {self._command[0]} flags=(unconfined) {{ userns, }}"
            )
        else:
            cure = (
                "It needs user namespaces. Check the sysctls user.max_user_namespaces and "
                "kernel.unprivileged_userns_clone, and any AppArmor or seccomp profile, such as a container's."
            )
        return ConfigError(f"The sandbox cannot start, and nothing was run. {said}\n{cure}")
