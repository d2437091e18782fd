"""Strict Jinja templates. Jinja is slow to load, so text with no markup never loads it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from treadle.core.errors import ConfigError

if TYPE_CHECKING:
    from jinja2 import Template

_MARKUP = re.compile(r"\{[{%#]")


def has_markup(template: str) -> bool:
    return bool(_MARKUP.search(template))


def render(key: str, template: str, variables: Mapping[str, Any]) -> str:
    """`key` names the setting, for errors. Values are inserted as they are and never rendered themselves."""
    if not has_markup(template):
        return template.removesuffix("\n")
    try:
        return _compile(template).render(variables)
    except Exception as error:  # a template can run any filter on any value
        line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
        cure = "Fix it, or put literal braces between {% raw %} and {% endraw %}."
        raise ConfigError(f"The template {key}{line} does not render: {str(error).rstrip('.')}. {cure}") from None


@lru_cache(maxsize=64)
def _compile(template: str) -> "Template":
    import jinja2

    compiled: Template = jinja2.Template(template, undefined=jinja2.StrictUndefined)
    return compiled
