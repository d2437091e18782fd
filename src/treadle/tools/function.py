"""`@tool`: a tool from a typed function."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from pathlib import PurePath
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

import msgspec

from treadle.core.errors import ConfigError
from treadle.core.events import Json, ToolSpec
from treadle.tools.arguments import validator_for
from treadle.tools.base import Tool, ToolContext, ToolResult

P = ParamSpec("P")
R = TypeVar("R")


class FunctionTool(Tool, Generic[P, R]):
    """It can still be called as the function that it was made from."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None = None,
        description: str | None = None,
        schema: Json | None = None,
        read_only: bool = False,
        idempotent: bool = False,
        timeout: float | None = None,
    ) -> None:
        from docstring_parser import parse

        update_wrapper(self, function)
        self.read_only, self.idempotent, self.timeout = read_only, idempotent, timeout
        self._function: Callable[..., Any] = function
        yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if yields or not hasattr(function, "__name__"):
            raise ConfigError(f"Cannot make a tool of {function!r}. Wrap it in a function that returns the result.")
        name, docstring = name or function.__name__, parse(inspect.getdoc(function) or "")
        try:
            hints = get_type_hints(function, include_extras=True)
            parameters = inspect.signature(function).parameters.values()
            self._given = {p.name: p.name != "idempotency_key" for p in parameters if _is_ours(p, hints)}
            self._arguments = None if schema else _struct([p for p in parameters if p.name not in self._given], hints)
            schema = schema or _schema(self._arguments, {p.arg_name: p.description for p in docstring.params})
            validator_for(schema)
        except (TypeError, NameError, ValueError) as error:
            raise ConfigError(
                f"Cannot make a tool of {name}: {error}\nUse named parameters of JSON-like types, dataclasses, "
                "TypedDicts or msgspec Structs, or pass a valid JSON Schema as schema=."
            ) from error
        self.spec = ToolSpec(name, description or (docstring.description or "").strip(), schema)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    def run(self, arguments: Json, context: ToolContext) -> ToolResult:
        if self._arguments:
            typed = msgspec.convert(arguments, self._arguments, strict=False, dec_hook=lambda path, text: path(text))
            arguments = msgspec.structs.asdict(typed)
        given = {name: context if whole else context.idempotency_key for name, whole in self._given.items()}
        value = self._function(**arguments | given)
        if inspect.iscoroutine(value):
            from treadle.bridge import run_coroutine

            value = run_coroutine(value, context.cancel)
        if isinstance(value, ToolResult):
            return value
        return ToolResult(value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode())


def _is_ours(parameter: inspect.Parameter, hints: dict[str, Any]) -> bool:
    """Whether treadle fills it in, and not the model."""
    return parameter.name == "idempotency_key" or hints.get(parameter.name) is ToolContext


def _struct(parameters: list[inspect.Parameter], hints: dict[str, Any]) -> type[msgspec.Struct]:
    if unnamed := [p.name for p in parameters if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]:
        raise TypeError(f"a model cannot pass {unnamed[0]!r} by name.")
    if parameters and parameters[0].name == "self":
        raise TypeError("it is a method with no object. Write tool(shop.stock), not @tool in the class.")
    fields = [(p.name, hints.get(p.name, Any), _default(p)) for p in parameters]
    return msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _default(parameter: inspect.Parameter) -> Any:
    if isinstance(parameter.default, list | dict | set):
        return msgspec.field(default_factory=parameter.default.copy)
    return msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default


def _path_schema(kind: type) -> Json:
    """A path is the one type that we add to msgspec's."""
    if not issubclass(kind, PurePath):
        raise TypeError(f"a model cannot pass the type {kind.__name__}.")
    return {"type": "string"}


def _schema(arguments: Any, descriptions: dict[str, str | None]) -> Json:
    definitions = msgspec.json.schema(arguments, schema_hook=_path_schema)["$defs"]
    schema: Json = definitions.pop("_Arguments")  # services want the object itself at the root, not a reference
    del schema["title"]
    for name, field in schema["properties"].items():
        if descriptions.get(name):
            field.setdefault("description", descriptions[name])
    return schema | ({"$defs": definitions} if definitions else {})


@overload
def tool(function: Callable[P, R], /) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    schema: Json | None = None,
    read_only: bool = False,
    idempotent: bool = False,
    timeout: float | None = None,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool of a plain or async function, with its schema from the type hints and the docstring.

    A parameter named `idempotency_key`, or one of the type `ToolContext`, is filled in by treadle.
    """
    return FunctionTool(function, **options) if function else lambda function: FunctionTool(function, **options)
