"""Checks a call's arguments against the tool's JSON Schema before anything runs."""

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec

from treadle.core.events import Json, ToolSpec
from treadle.core.text import one_line

if TYPE_CHECKING:
    from jsonschema_rs import Validator


class InvalidCall(Exception):
    """Why a call cannot run, in words for the model."""


def validator_for(schema: Json) -> "Validator":
    """Raises ValueError for a schema that is not valid."""
    return _compile(msgspec.json.encode(schema))


@lru_cache(maxsize=1024)
def _compile(schema: bytes) -> "Validator":
    import jsonschema_rs

    return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True)  # a $ref must fetch nothing


def checked(arguments: Json, spec: ToolSpec) -> Json:
    """The arguments, mended where the schema leaves no doubt: JSON inside a string, or null for "not given"."""
    try:
        validator = validator_for(spec.parameters)
    except ValueError as error:
        raise InvalidCall(f"{spec.name} cannot be used, as its schema is broken: {one_line(str(error), 200)}") from None
    if validator.is_valid(arguments):
        return arguments
    mended = dict(arguments)
    for name in {str(error.instance_path[0]) for error in validator.iter_errors(arguments) if error.instance_path}:
        if isinstance(value := mended[name], str):
            with suppress(msgspec.DecodeError):
                mended[name] = msgspec.json.decode(value)
        elif value is None and name not in spec.parameters.get("required", ()):
            del mended[name]
    if validator.is_valid(mended):
        return mended
    faults = [
        f"- {'.'.join(map(str, error.instance_path)) or 'arguments'}: {one_line(error.message, 300)}"
        for error in validator.iter_errors(arguments)
    ]
    raise InvalidCall("\n".join([f"The arguments do not fit the schema of {spec.name}:", *faults[:10]]))
