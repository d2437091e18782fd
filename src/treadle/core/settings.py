"""The settings that the loop obeys. docs/configuration.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
Mode = Literal["confirm", "yolo", "human"]
APPROVAL_KEYS = ("mode", "allowed_tools", "whitelist_actions")


class AgentSettings(Struct, frozen=True, forbid_unknown_fields=True):
    agent_class: str = "default"
    system_template: str | None = None
    instance_template: str | None = None
    project_instructions: bool = True
    finish: Literal["answer", "submit"] | None = None

    step_limit: Count = 500
    cost_limit: Amount = 3.0
    wall_time_limit_seconds: Amount = 0
    max_consecutive_format_errors: Count = 3
    max_repeats: Count = 6

    tools: tuple[str, ...] = ("bash", "recall")
    max_tool_calls: Count = 32
    tool_timeout: Annotated[float, Meta(gt=0)] = 60
    max_result_chars: Annotated[int, Meta(ge=200)] = 16_000
    docs: str | None = None

    mode: Mode = "confirm"
    whitelist_actions: tuple[str, ...] = ()
    allowed_tools: tuple[str, ...] = ()
    confirm_exit: bool = True

    checkpoints: bool = True
    trace: bool = True
    output_path: str | None = None


class ContextSettings(Struct, frozen=True, forbid_unknown_fields=True):
    compact_at: Annotated[float, Meta(ge=0.1, le=1)] = 0.8
    keep: Annotated[float, Meta(ge=0, le=0.4)] = 0.2
    keep_turns: Count = 0
    summarize: bool = True
