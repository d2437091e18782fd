"""A writable copy of an image, entered with Singularity or Apptainer."""

import re
import tempfile
from pathlib import Path

from treadle import system
from treadle.core.cancel import Cancel
from treadle.core.errors import EnvironmentLost
from treadle.core.events import Json, Progress, Show
from treadle.environments.leftovers import Claim, Resource
from treadle.environments.link import Link, ProcessLink, any_shell
from treadle.environments.programs import first_installed, run_program
from treadle.environments.supervised import SupervisedEnvironment

_HAS_SOURCE = re.compile(r"\w+://|(docker-daemon|docker-archive|oci|oci-archive):")


class SingularityEnvironment(SupervisedEnvironment):
    name = "singularity"
    required = ("image",)
    can_cut_network = True

    def _configure(self) -> None:
        as_root = () if system.is_root() else ("--fakeroot",)
        self._exec_args = self.settings.exec_args or ("--contain", "--cleanenv", *as_root)
        self.isolated = not {"--contain", "-c", "--containall", "-C"}.isdisjoint(self._exec_args)
        self.description = self._describe_container()

    def _attach(self, previous: Json | None, cancel: Cancel, show: Show) -> Json:
        names = [self.settings.executable] if self.settings.executable else [self.name, "apptainer", "singularity"]
        cure = "Install Apptainer, or name the program in environment.executable."
        self._program = (first_installed(names, self.host.variables, cure), *self.settings.global_args)
        if previous is not None:
            self._claim = Claim.resume(previous, "folder")
            return previous
        self._claim = claim = Claim.new()
        folder = Path(tempfile.gettempdir(), claim.name)
        folder.mkdir(mode=0o700)
        claim.record(Resource("folder", str(folder)))
        show(Progress(f"Unpacking {self.settings.image}"))
        build = [*self._program, "build", "--force", "--fix-perms", "--sandbox", str(folder / "root"), self._source()]
        for _ in range(self.settings.sandbox_build_retries):
            code, said = run_program(build, self.host.variables, cancel, show)
            if code == 0:
                return claim.identity
        raise EnvironmentLost(f"{self.name} cannot unpack {self.settings.image}: {said}")

    def _source(self) -> str:
        image, path = self.settings.image, self.host.folder / Path(self.settings.image).expanduser()
        if _HAS_SOURCE.match(image):
            return image
        return (
            str(path) if path.exists() or image.startswith(("/", ".")) or path.suffix == ".sif" else f"docker://{image}"
        )

    def _open_link(self, cancel: Cancel) -> Link:
        assert self._claim
        folder = Path(self._claim.resource.target)
        command = [
            *(*self._program, "exec", "--pwd", "/", "--workdir", str(folder)),  # /tmp lasts as long as the rest
            "--pid",  # or else /proc would show the agent's keys, and through its root every file
            *(("--net", "--network", "none") if self.settings.network is False else ()),
            *(*self._exec_args, "--writable", str(folder / "root"), *any_shell(self.cwd)),
        ]
        return ProcessLink(command, self.host.variables)


class ApptainerEnvironment(SingularityEnvironment):
    name = "apptainer"
