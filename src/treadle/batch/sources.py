"""Reads the rows of a data set, each with the place that an error should name."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from treadle.core.errors import ConfigError
from treadle.core.text import one_line, suggest
from treadle.plugins import needs_extra

Placed = tuple[str, Any]

SUBSETS = {
    "full": "SWE-bench/SWE-bench",
    "verified": "SWE-bench/SWE-bench_Verified",
    "lite": "SWE-bench/SWE-bench_Lite",
    "multimodal": "SWE-bench/SWE-bench_Multimodal",
    "multilingual": "SWE-bench/SWE-bench_Multilingual",
    "smith": "SWE-bench/SWE-smith",
    "rebench": "nebius/SWE-rebench",
    "_test": "klieret/swe-bench-dummy-test-dataset",
}
PROGRAMBENCH = "programbench"
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
_USUAL_SPLITS = {"train", "test", "dev", "validation"}


def read_rows(subset: str, split: str) -> Iterator[Placed]:
    path = Path(subset).expanduser()
    if subset == PROGRAMBENCH:
        return _programbench()
    if subset in SUBSETS:
        return _through_datasets(SUBSETS[subset], split)
    if path.is_dir():
        return _folder(path, split)
    if path.exists():
        return _file(path)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", subset) and path.suffix.lower() not in _SUFFIXES:
        return _through_datasets(subset, split)
    hint = "Check the path." if path.suffix or "/" in subset else suggest(subset, [*SUBSETS, PROGRAMBENCH])
    raise ConfigError(f"--subset: there is no file, folder or data set {subset!r}. {hint}")


def _folder(folder: Path, split: str) -> Iterator[Placed]:
    """A split's files are named after it, as in test.jsonl, data/test-00000.parquet or test/part.csv."""
    if any((folder / name).exists() for name in ("dataset_dict.json", "state.json")):
        yield from _through_datasets(str(folder), split, saved=True)
        return
    files = sorted(
        file
        for place in (folder, folder / "data", folder / split)
        for file in place.glob("[!.]*")
        if file.suffix.lower() in _SUFFIXES
    )
    named = [file for file in files if split == file.parent.name != folder.name or split in _words(file)]
    if not named and (len(files) != 1 or _words(files[0]) & _USUAL_SPLITS):
        found = one_line(", ".join(file.name for file in files), 200) or "no JSON, CSV or Parquet file"
        raise ConfigError(f"{folder} has no split {split!r}: it holds {found}. Set --split, or name one file.")
    for file in named or files:
        yield from _file(file)


def _words(file: Path) -> set[str]:
    return {file.stem, file.stem.split("-0")[0], *re.split(r"[-_. ]", file.stem)}


def _file(path: Path) -> Iterator[Placed]:
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise ConfigError(f"Cannot tell the format of {path}. Its name must end in one of {', '.join(_SUFFIXES)}.")
    try:
        if suffix == ".parquet":
            return _parquet(path)
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    if suffix in (".csv", ".tsv"):
        return _table(path, text)
    return _document(path, text) if suffix == ".json" else _lines(path, text)


def _lines(path: Path, text: str) -> Iterator[Placed]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                yield f"{path}, line {number}", msgspec.json.decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                raise ConfigError(f"{path}, line {number}: {error}. Each line must be one JSON object.") from None


def _document(path: Path, text: str) -> Iterator[Placed]:
    """A list of rows, rows keyed by id, or JSON Lines, which is what `datasets` writes under this suffix."""
    import json  # unlike msgspec, it names the line of a fault

    try:
        whole = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and text.lstrip().startswith("{"):
            return _lines(path, text)
        raise ConfigError(f"{path}, line {error.lineno}: this is not JSON: {error.msg}. Correct it.") from None
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read as JSON: {error}. Correct it.") from None
    if isinstance(whole, dict) and all(isinstance(row, dict) for row in whole.values()):
        whole = [{"instance_id": key, **row} for key, row in whole.items()]
    return _numbered(path, whole if isinstance(whole, list) else [whole])


def _table(path: Path, text: str) -> Iterator[Placed]:
    csv.field_size_limit(2**31 - 1)
    heading = text.lstrip().partition("\n")[0]
    delimiter = max(",;\t", key=heading.count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    columns: list[str] = []
    line = 1
    try:
        for cells in reader:
            place, line = f"{path}, line {line}", reader.line_num + 1
            if not any(map(str.strip, cells)):
                continue
            if not columns:
                columns = [cell.strip() for cell in cells]
            elif any(map(str.strip, cells[len(columns) :])):
                raise ConfigError(
                    f"{place}: there are more cells than columns ({one_line(', '.join(columns), 200)}). "
                    "Name the columns in the first line, and put text with commas in quotes."
                )
            else:  # a line end inside a cell is the file's, and would break a command
                yield place, {name: cell.replace("\r\n", "\n") for name, cell in zip(columns, cells, strict=False)}
    except csv.Error as error:
        raise ConfigError(f"{path}, line {line}: {error}. Close each quote, and double those inside a cell.") from None


def _parquet(path: Path) -> Iterator[Placed]:
    with needs_extra("datasets"):
        from pyarrow import ArrowException, parquet
    try:
        return _numbered(path, parquet.read_table(path).to_pylist())
    except ArrowException as error:
        raise ConfigError(f"{path} is not a Parquet file: {one_line(str(error), 200)} Export it again.") from None


def _through_datasets(name: str, split: str, saved: bool = False) -> Iterator[Placed]:
    with needs_extra("datasets"):
        import datasets
    try:
        found = datasets.load_from_disk(name) if saved else datasets.load_dataset(name, split=split)
    except Exception as error:  # it raises many kinds, for the network, the name and the split
        raise ConfigError(
            f"Cannot load the split {split!r} of {name}: {one_line(str(error), 400)} "
            "Check --subset, --split and the network."
        ) from error
    if isinstance(found, dict) and split not in found:
        raise ConfigError(f"{name} has no split {split!r}. {suggest(split, list(found))}")
    return _numbered(name, found[split] if isinstance(found, dict) else found)


def _programbench() -> Iterator[Placed]:
    with needs_extra("programbench"):
        from programbench.utils.load_data import load_all_instances
    return _numbered(PROGRAMBENCH, load_all_instances(include_tests=False))


def _numbered(source: object, rows: Iterable[Any]) -> Iterator[Placed]:
    return ((f"{source}, row {number}", row) for number, row in enumerate(rows, 1))
