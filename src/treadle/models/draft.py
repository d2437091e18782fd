"""A reply while it arrives. What the three protocols have in common on the way in."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from treadle.core.errors import ModelError
from treadle.core.events import Json, Live, ReasoningDelta, Sampled, Show, Stop, TextDelta, ToolCall, Usage
from treadle.core.text import well_formed

_DEEPEST = 100  # of a call's arguments; the journal must be able to store them
_IMPOSSIBLE = -9999.0  # OpenAI's log-probability in place of minus infinity, which JSON cannot hold


class Stream:
    """Text that comes in pieces and is shown as it comes."""

    def __init__(self, delta: Callable[[str], Live], show: Show) -> None:
        self._delta, self._show = delta, show
        self._pieces: list[str] = []
        self._half = ""  # of a surrogate pair, whose other half may open the next piece

    def add(self, piece: str | None) -> None:
        if not piece:
            return
        text, self._half = self._half + piece, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        if text := well_formed(text):
            self._pieces.append(text)
            self._show(self._delta(text))

    def __str__(self) -> str:
        return "".join(self._pieces) + well_formed(self._half)


class Draft(ABC):
    """A subclass is fed one protocol's events, or one whole response, and then finished."""

    def __init__(self) -> None:
        self._deltas: list[Live] = []  # not shown yet
        self.text = Stream(TextDelta, self._deltas.append)
        self.reasoning = Stream(ReasoningDelta, self._deltas.append)
        self.calls: list[ToolCall] = []
        self.stop: Stop | None = None  # None until the service says how the reply ended
        self.ended = False  # no more events are due
        self.from_ollama = False
        self.counts: Json = {}  # the usage object, in the protocol's own words
        self.prompt_token_ids: list[int] = []
        self.token_ids: list[int] = []
        self.logprobs: list[float] = []

    @abstractmethod
    def feed(self, event: Json) -> None: ...

    @abstractmethod
    def finish(self) -> Any:
        """Fill in `calls`, and return what must go back to the service with this reply, if anything."""

    @abstractmethod
    def usage(self) -> Usage: ...

    def show_deltas(self, show: Show) -> None:
        """Apart from `feed`, so that a listener's fault is not laid at the service's door."""
        for delta in self._deltas:
            show(delta)
        self._deltas.clear()

    def note_usage(self, counts: Json | None) -> None:
        """Reports are running totals, in which a missing number means "as before"."""
        if counts:
            self.counts |= {name: value for name, value in counts.items() if value}

    def count(self, *paths: str) -> int:
        """The first number that the usage object has at one of the dotted paths."""
        for path in paths:
            outer, _, name = path.rpartition(".")
            if found := (self.counts.get(outer, {}) if outer else self.counts).get(name):
                return min(max(int(found), 0), 2**40)
        return 0

    def billed(self) -> float | None:
        """Dollars, where a gateway states them. With the user's own key, OpenRouter's figure is only its fee."""
        amounts = [self.counts.get("cost")]
        if self.counts.get("is_byok"):
            amounts.append(self.counts.get("cost_details", {}).get("upstream_inference_cost"))
        return sum(amount for amount in amounts if isinstance(amount, int | float) and 0 < amount < math.inf) or None

    def note_logprobs(self, tokens: list[Json] | None) -> None:
        found = (float(token["logprob"]) for token in tokens or () if token.get("logprob") is not None)
        self.logprobs += [logprob if math.isfinite(logprob) else _IMPOSSIBLE for logprob in found]

    def sampled(self) -> Sampled | None:
        found = Sampled(self.prompt_token_ids or None, self.token_ids or None, self.logprobs or None)
        return None if found == Sampled() else found

    def add_call(self, call_id: str | None, name: str | None, arguments: Any) -> None:
        """`arguments` is JSON text, or the object itself."""
        text = well_formed(arguments if isinstance(arguments, str) else json.dumps(arguments))
        name, call_id = well_formed(name or ""), well_formed(str(call_id or ""))
        try:
            parsed = cleaned(json.loads(text.strip() or "null", parse_constant=int))  # int refuses NaN and Infinity
        except (ValueError, RecursionError):
            parsed = text
        if parsed is None or isinstance(parsed, dict):
            self.calls.append(ToolCall(name, parsed or {}, call_id))
        else:
            self.calls.append(ToolCall(name, {}, call_id, unparsed=text))

    def end_with(self, reason: str) -> None:
        """The three protocols' reasons do not clash, and gateways pass one's on through another."""
        if reason.endswith("error") or reason in ("insufficient_system_resource", "schema_enforcement_failed"):
            raise ModelError("overloaded", f"The service broke off its reply ({reason}).")
        if self.stop in (None, "complete"):
            self.stop = _STOPS.get(reason.lower(), "complete")


_STOPS: dict[str, Stop] = {
    "length": "cut",
    "model_length": "cut",
    "max_tokens": "cut",
    "max_output_tokens": "cut",
    "model_context_window_exceeded": "cut",
    "content_filter": "refusal",
    "refusal": "refusal",
    "sensitive": "refusal",
    "pause_turn": "commentary",
    "malformed_function_call": "malformed",
}


def cleaned(value: Any, depth: int = 0) -> Any:
    """The JSON value with every string well formed."""
    if depth > _DEEPEST:
        raise ValueError("nested too deeply")
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, list):
        return [cleaned(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {cleaned(key): cleaned(item, depth + 1) for key, item in value.items()}
    return value
