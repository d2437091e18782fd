"""YAML in which a key may stand only once in a map. PyYAML would keep the last, and drop the others in silence."""

from collections.abc import Hashable
from typing import Any

import yaml


class StrictLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"`{key.value}` stands here a second time"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark, note="Join the two.")
            seen.add(key.value)
        mapping: dict[Hashable, Any] = super().construct_mapping(node, deep)
        return mapping
