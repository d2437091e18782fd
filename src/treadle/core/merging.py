"""Lays one tree of JSON over another."""

from collections.abc import Mapping
from typing import Any

from treadle.core.events import Json


def merge(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> Json:
    """Maps merge; anything else replaces."""
    merged = dict(earlier)
    for key, value in later.items():
        before = merged.get(key)
        merged[key] = (
            merge(before if isinstance(before, Mapping) else {}, value) if isinstance(value, Mapping) else value
        )
    return merged
