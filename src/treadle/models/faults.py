"""Tells from a service's refusal what kind of fault it is. Statuses mislead, so the words come first."""

import json
import re
import time
from contextlib import suppress
from email.message import Message
from typing import Any

from treadle.core.errors import ModelError, ModelFault
from treadle.core.text import one_line, well_formed

_QUOTA = (
    r"insufficient[_ ](quota|balance|credit|fund)|billing_(error|hard_limit|not_active)|spend_limit|credit balance"
    r"|api usage limits|usage[_ ]limit[_ ](has been )?reached|exceeded_current_quota|out of credits|\"code\": \"?1308\b"
)
_RATE_LIMIT = r"rate[_ -]?limit|throttl|too many requests|too many tokens, please wait|resource_exhausted"
_OVERFLOW = (
    r"(prompt|input) (is )?too long|request_too_large|too_many_prompt_tokens|context[_ ](length|window)[_ ]exceed"
    r"|exceed\w*[_ ][^.]{0,40}context|maximum (context|prompt|model) length|context size has been exceeded"
    r"|input token count.{0,40}exceeds|reduce the length of the (messages|input|prompt)|exceeded model token limit"
    r"|range of input length|prompt exceeds max|(longer|greater|larger) than the[^.]{0,20} context"
    r"|(tokens?|count)[^.]{0,40} exceeds? the (\w+ )?limit of|context length (is|of) only|while limit is"
    r"|tokens \+ `max_new_tokens`|\"code\": \"?1261\b"
)
_WINDOW = (
    r"> ([\d,]+) maximum|with ([\d,]+) maximum context|\d \+ \d+ > (\d+)|should be \[1, ?(\d+)|must be <= (\d+)"
    r"|(?:context (?:length|size|window)|prompt length|model length|token limit|tokens allowed|limit(?= of| is))"
    r"(?: is| of| only|:)* \(?(\d[\d,]*)"
)
_REASONING = (
    r"signature|encrypted[_ ]content|reasoning_(content|details)|`(redacted_)?thinking`|thinking block"
    r"|type 'reasoning'|'reasoning' (item|is unsupported)|'rs_\w+' not found|items are not persisted"
)
_AUTH = (
    r"authenticat|unauthorized|permission_(error|denied)"
    r"|(invalid|incorrect|missing)[\w -]{0,12}api[_ -]?key|key not valid"
)
_NOT_FOUND = (
    r"not_found|(invalid|unknown|unsupported) model|not a valid model|supported api model names"
    r"|model\b.{0,80}(not exist|not found)"
)
_BAD_REQUEST = r"invalid[_ -]?(request|param|argument|prompt|image)|bad[_ ]?request|content_(filter|policy)"
_NO_TOOLS = r"not support (tool|function)|support tool use|requires --(jinja|enable-auto-tool-choice)"
_CURES: dict[ModelFault, str] = {
    "quota": "Add credit or raise the limit with the provider, then resume.",
    "not_found": "Check the model's name and the base URL.",
    "reasoning": "If this goes on, set model.replay_reasoning to false.",
}


def classify(status: int, body: Any, place: str, key_advice: str) -> ModelError:
    """`body` is decoded JSON or plain text, from an error response or from inside a stream."""
    words = words_of(body)
    everything = (body if isinstance(body, str) else json.dumps(_without_echo(body)))[:20_000]
    heading = f"{place} answered {status}" if status != 200 else f"{place} reported an error"
    if status == 200 and (inner := re.search(r'"(?:status_code|status|code)": "?([45]\d\d)\b', everything)):
        status = int(inner[1])
    kind = _kind(status, everything)
    cure = key_advice if kind == "auth" else _CURES.get(kind, "")
    if re.search(_NO_TOOLS, words, re.I):  # llama.cpp says so with a 500, and OpenRouter with a 404
        kind, cure = "bad_request", "For a model without tool calls, pass --model-class litellm_textbased."
    elif kind == "overflow" and re.search(r"max_\w*tokens|in the (completion|output)", words):
        cure = "The window must hold the reply too, so try a lower model.max_output_tokens."
    stated = re.search(_WINDOW, words, re.I) if kind == "overflow" else None
    window = int("".join(filter(str.isdigit, "".join(stated.groups(""))))[:12] or 0) if stated else 0
    delay = re.search(r'"retryDelay": "(\d+(?:\.\d+)?)s"', everything)
    return ModelError(
        kind,
        f"{heading}: {words}\n{cure}".strip(),
        window=window or None,
        retry_after=float(delay[1]) if delay else None,
    )


def _without_echo(body: Any) -> Any:
    """Servers that validate with pydantic quote the request, in which any words may stand."""
    if isinstance(body, dict):
        return {key: _without_echo(value) for key, value in body.items() if key != "input"}
    return list(map(_without_echo, body)) if isinstance(body, list) else body


def _kind(status: int, text: str) -> ModelFault:
    def says(pattern: str) -> bool:
        return re.search(pattern, text, re.I) is not None

    # Gemini uses OpenAI's words for a spent quota when a minute's allowance is used up.
    if status == 402 or says(_QUOTA) or (says("exceeded your current quota") and not says(r"retry ?(in|delay)")):
        return "quota"
    if status == 413 or says("request too large"):  # also for a minute's allowance, which no wait would cure
        return "overflow"
    if status == 429 or says(_RATE_LIMIT):
        return "rate_limit"
    if says(_OVERFLOW):
        return "overflow"
    if says("image input is not supported"):  # llama.cpp, with a 500
        return "bad_request"
    if status >= 500 or status in (408, 409):
        return "overloaded"
    if status in (401, 403, 407) or says(_AUTH):
        return "auth"
    if says(_REASONING):
        return "reasoning"
    if status in (404, 405) or 300 <= status < 400 or says(_NOT_FOUND):
        return "not_found"
    return "overloaded" if status == 200 and not says(_BAD_REQUEST) else "bad_request"


def words_of(body: Any) -> str:
    """The service's own sentence, from any of the shapes that errors come in."""
    return well_formed(one_line(_words(body), 1000)) or "(no reason given)"


def _words(body: Any) -> str:
    if isinstance(body, list):
        return "; ".join(map(_words, body))
    if not isinstance(body, dict):
        return "" if body is None else str(body)
    if said := next((body[key] for key in ("error", "message", "detail", "msg") if body.get(key)), None):
        upstream = body["metadata"].get("raw") if isinstance(body.get("metadata"), dict) else None
        words = ": ".join(filter(None, map(_words, (body.get("loc"), said, upstream))))
        field = body.get("param")
        return f"{words} ({field})" if field and str(field) not in words else words
    return json.dumps(body)


def retry_after(headers: Message) -> float | None:
    """Seconds. Azure may send 0 in one header and 1 in the other."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        if (milliseconds := float(headers.get("retry-after-ms", "0"))) > 0:
            return milliseconds / 1000
    text = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(text))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    return None
