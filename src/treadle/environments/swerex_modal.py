"""A SWE-ReX server in a Modal sandbox."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from treadle.environments.leftovers import Claim, Resource
from treadle.plugins import needs_extra

with needs_extra("modal"):  # it includes the extra that our two modules would ask for
    from swerex.deployment.modal import ModalDeployment
    from swerex.exceptions import DeploymentNotStartedError

    from treadle.environments.swerex import Deployed, address_of, left_to_us
    from treadle.environments.swerex_link import LOGGER


class SwerexModalEnvironment(Deployed):
    name = "swerex_modal"
    kind = "modal sandbox"

    def _deploy(self, claim: Claim) -> None:
        keys = ("image", "startup_timeout", "runtime_timeout", "deployment_timeout", "install_pipx")
        given = {key: getattr(self.settings, key) for key in (*keys, "modal_sandbox_kwargs")}
        deployment = left_to_us(ModalDeployment)(logger=LOGGER, **given)
        try:
            asyncio.run(deployment.start())
        finally:
            with suppress(DeploymentNotStartedError):
                claim.record(Resource("modal sandbox", deployment.sandbox.object_id))
        claim.record(replace(claim.resource, server=address_of(deployment)))
