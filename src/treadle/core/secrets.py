"""Keeps known keys out of events and output. Values are replaced before they are serialised or shortened."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from treadle.core.text import well_formed

REDACTED = "[redacted]"
KEY_IN_ADDRESS = r"(?<=://)[^/@\s]+(?=@)|(?:(?<=[Kk]ey=)|(?<=[Tt]oken=))[^&\s]+"
_STAND_INS = ("lmstudio", "llamacpp", "nokey", "nokeyrequired", "notneeded", "notrequired", "dummykey", "testkey")


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        real = set(filter(_is_real_key, map(str.strip, values)))
        self.values = sorted(real, key=len, reverse=True)
        self._initials = {value[0] for value in real}
        self._encoded = [msgspec.json.encode(well_formed(value)).decode()[1:-1] for value in self.values]

    def are_in_json(self, data: str) -> bool:
        return any(value in data for value in self._encoded)

    def redact(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, REDACTED)
        return text

    def split_stream(self, text: str) -> tuple[str, str]:
        """The text redacted, less any end that may begin a key. Put that before the next piece."""
        text = self.redact(text)
        for start in range(max(len(text) - len(self.values[0]), 0), len(text)) if self.values else ():
            if text[start] in self._initials and any(value.startswith(text[start:]) for value in self.values):
                return text[:start], text[start:]
        return text, ""

    def clean(self, data: Any) -> Any:
        """JSON data with every string in it redacted and fit to encode."""
        match data:
            case str():
                return self.redact(well_formed(data))
            case dict():
                return {self.clean(key): self.clean(value) for key, value in data.items()}
            case list() | tuple():
                return [self.clean(item) for item in data]
        return data


def secrets_in_setting(text: str, variables: Mapping[str, str]) -> list[str]:
    """The credentials in an address, and the values of the secret variables that the text names as `${NAME}`."""
    if "${" not in text:
        return re.findall(KEY_IN_ADDRESS, text) if text.startswith(("http://", "https://")) else []
    names = re.findall(r"\$\{(\w+)", text)
    return [variables.get(name, "") for name in names if re.search("(?i)key|token|secret|pass|auth|credential", name)]


def _is_real_key(value: str) -> bool:
    """Local servers take stand-ins such as "none" or "lm-studio". Hiding those would damage ordinary text."""
    if re.sub("[-_ ]", "", value.lower()).removeprefix("sk") in _STAND_INS:
        return False
    return len(value) >= 16 or (len(value) >= 8 and not value.isalpha() and not value.isdigit())
