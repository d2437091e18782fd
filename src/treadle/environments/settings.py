"""The `environment` section of the settings."""

from typing import Annotated, Any

from msgspec import Meta, Struct

Seconds = Annotated[float, Meta(gt=0)]


class EnvironmentSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """One flat section for every class. An empty value means the chosen class's own default."""

    environment_class: str = "local"
    cwd: str = ""
    timeout: Seconds = 30
    max_timeout: Seconds = 1800  # the most that the model may ask for
    env: dict[str, str | int | float | bool] = {}
    forward_env: tuple[str, ...] = ()
    interpreter: tuple[str, ...] = ()
    image: str = ""
    executable: str = ""
    # bubblewrap
    network: bool | None = None  # off in the sandbox, and elsewhere as the engine has it
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    wrapper_args: tuple[str, ...] = ()
    # docker and podman
    run_args: tuple[str, ...] = ()
    container_timeout: str | Seconds = "12h"
    pull_timeout: Seconds = 1800
    remove_image: bool = False
    # singularity and apptainer
    sandbox_build_retries: Annotated[int, Meta(ge=1)] = 3
    global_args: tuple[str, ...] = ("--quiet",)
    exec_args: tuple[str, ...] = ()
    # SWE-ReX
    url: str = ""
    deployment_extra_kwargs: dict[str, Any] = {}
    startup_timeout: Seconds = 60
    runtime_timeout: Seconds = 3600
    deployment_timeout: Seconds = 3600
    install_pipx: bool = True
    modal_sandbox_kwargs: dict[str, Any] = {}
    # ConTree
    contree_config: dict[str, Any] = {}
    image_tag: str | None = None
    cwd_auto_create: bool = True
    import_username: str | None = None
    import_password: str | None = None
    # the user's own class
    options: dict[str, Any] = {}
