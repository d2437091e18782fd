"""Names of sessions and users."""

import os

from treadle.core.errors import ConfigError

_COLOURS = "amber azure coral flax hazel indigo ivory jade lilac madder ochre olive russet sage slate teal".split()  # noqa: SIM905
_CLOTHS = "baize calico canvas chintz damask denim felt jersey linen muslin poplin satin serge tweed twill wool".split()  # noqa: SIM905
_LONGEST_NAME = 250


def random_name() -> str:
    colour, cloth, *number = os.urandom(4)
    return f"{_COLOURS[colour % 16]}-{_CLOTHS[cloth % 16]}-{int.from_bytes(number) % 9000 + 1000}"


def check_name(name: str, kind: str = "session") -> str:
    if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME and not name.startswith("-")):
        raise ConfigError(
            f"{name[:80]!r} cannot name a {kind}. Use 1 to {_LONGEST_NAME} printable characters, with no dash first."
        )
    return name
