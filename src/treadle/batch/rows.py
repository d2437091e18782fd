"""Checks the rows of a data set, and picks those to run."""

import random
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec import Struct

from treadle.batch.sources import Placed, read_rows
from treadle.core.errors import ConfigError
from treadle.core.events import Json
from treadle.core.text import one_line, suggest

Item = TypeVar("Item")
Made = TypeVar("Made")

_LONGEST_ID = 200
_MOST_FAULTS = 10
_UNSAFE = re.compile(r"""[/\\<>:"|?*]|^[-.\s]|[.\s]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)""", re.IGNORECASE)
_OUR_FILES = re.compile(
    r"attempt-\d+|(preds|batch)\.json|journal\.db.*|minisweagent\.log|report\.html|exit_statuses_.*\.yaml"
)


class Row(Struct, frozen=True):
    id: str
    place: str
    fields: Json


def load(subset: str, split: str) -> list[Row]:
    seen: dict[str, str] = {}

    def to_row(placed: Placed) -> Row:
        place, fields = placed
        name = _id_of(place, fields)
        folded = unicodedata.normalize("NFC", name).casefold()  # as macOS and Windows compare folder names
        if folded in seen:
            raise ConfigError(f"{place}: the id {name!r} repeats that of {seen[folded]}. Give each row its own.")
        seen[folded] = place
        return Row(name, place, {**fields, "instance_id": name})

    if rows := all_or_faults(to_row, read_rows(subset, split)):
        return rows
    raise ConfigError(f"{subset} holds no rows. Each needs an instance_id and a problem_statement.")


def all_or_faults(make: Callable[[Item], Made], items: Iterable[Item]) -> list[Made]:
    """Several faults are named at once, so that a file can be mended in one go."""
    made: list[Made] = []
    faults: dict[str, None] = {}
    for item in items:
        try:
            made.append(make(item))
        except ConfigError as error:
            faults[str(error)] = None
            if len(faults) == _MOST_FAULTS:
                break
    if faults:
        raise ConfigError("\n".join(faults))
    return made


def _id_of(place: str, fields: object) -> str:
    if not isinstance(fields, dict):
        raise ConfigError(f"{place}: a row must be an object, with an instance_id and a problem_statement.")
    if type(given := fields.get("instance_id")) not in (str, int) or given == "":
        columns = one_line(", ".join(map(str, fields)), 200)
        raise ConfigError(f"{place}: instance_id must be text or a whole number. The row has: {columns}.")
    name = str(given)
    if not name.isprintable() or len(name.encode()) > _LONGEST_ID or _UNSAFE.search(name):
        raise ConfigError(
            f"{place}: the id {name[:80]!r} is not safe as a folder name. "
            f"Use up to {_LONGEST_ID} letters, digits, '_', '-' and '.', with a letter or digit at each end."
        )
    if _OUR_FILES.fullmatch(name.lower()):
        raise ConfigError(f"{place}: the id {name!r} is the name of one of the batch's own files. Choose another.")
    return name


def select(rows: list[Row], pattern: str = "", span: str = "", shuffle: bool = False) -> list[Row]:
    """The order of these steps and the seed are mini-swe-agent's, so the same flags pick the same instances."""
    if shuffle:
        rows = sorted(rows, key=lambda row: row.id)
        random.Random(42).shuffle(rows)
    try:
        wanted = re.compile(pattern)
    except re.error as error:
        raise ConfigError(f"--filter {pattern!r} is no regular expression: {error}. Correct it.") from None
    try:
        bounds = slice(*(int(bound) if bound else None for bound in span.split(":")))
        chosen = [row for row in rows if wanted.match(row.id)][bounds]
    except (ValueError, TypeError):
        raise ConfigError(f"--slice {span!r} is no slice. Write it as START:STOP, such as 0:5.") from None
    if not chosen:
        raise ConfigError(
            f"None of the {len(rows)} rows is left. Widen --slice, or --filter: it matches an id's start."
        )
    return chosen


def pick(rows: list[Row], wanted: str) -> Row:
    """By id, or by place among the sorted ids."""
    by_id = {row.id: row for row in rows}
    names = sorted(by_id)
    if wanted.isdecimal() and wanted not in by_id and int(wanted) < len(names):
        wanted = names[int(wanted)]
    if wanted not in by_id:
        raise ConfigError(
            f"-i: none of the {len(rows)} instances is {wanted!r}. {one_line(suggest(wanted, names), 300)}"
        )
    return by_id[wanted]
