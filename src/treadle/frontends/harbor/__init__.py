"""treadle as an agent for Harbor: `harbor run --agent treadle.frontends.harbor:TreadleAgent`."""

from treadle.plugins import needs_extra

with needs_extra("harbor"):
    from treadle.frontends.harbor.agent import TreadleAgent

__all__ = ["TreadleAgent"]
