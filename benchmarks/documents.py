"""Indexing and searching 10,000 documents. Run: python benchmarks/documents.py"""

import itertools
import random
import statistics
import tempfile
import time
from pathlib import Path

from treadle.core.cancel import Cancel
from treadle.tools.base import ToolContext
from treadle.tools.documents import document_tools

DOCUMENTS = 10_000
WORDS = [f"word{rank}" for rank in range(30_000)]
CHARACTERS = [chr(0x4E00 + rank) for rank in range(3_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))  # as in natural text
QUERIES = {
    "a rare word": "word20000",
    "the commonest word": "word0",
    "a question": "word0 word1 word4 word30 word700 word2500",
    "two Chinese characters": CHARACTERS[40] + CHARACTERS[9],
    "a Chinese question": "".join(CHARACTERS[rank] for rank in (0, 3, 1, 200, 45, 7, 900, 2)),
}


def paragraph(chance, chinese):
    if chinese:
        return "".join(chance.choices(CHARACTERS, cum_weights=ZIPF[: len(CHARACTERS)], k=200))
    return " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=100))


def make_documents(folder):
    chance = random.Random(0)
    for number in range(DOCUMENTS):
        path = folder / f"topic{number // 100}" / f"note{number}.md"
        path.parent.mkdir(parents=True, exist_ok=True)
        sections = [f"## Part {part}\n\n{paragraph(chance, number % 4 == 0)}\n" for part in range(3)]
        path.write_text("\n".join(sections), encoding="utf-8")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "documents")
        make_documents(folder)
        search, _ = document_tools(folder, Path(scratch, "cache"))

        def milliseconds(query):
            began = time.perf_counter()
            search.run({"query": query}, ToolContext("", "", "", Cancel(), lambda _: None))
            return (time.perf_counter() - began) * 1000

        print(f"indexing {DOCUMENTS:,} documents: {milliseconds('word0') / 1000:.1f} s")
        for name, query in QUERIES.items():
            print(f"search for {name}: {statistics.median(milliseconds(query) for _ in range(15)):.0f} ms")
        (folder / "topic0" / "note1.md").write_text("fresh")
        print(f"first search after an edit: {milliseconds('fresh'):.0f} ms")


if __name__ == "__main__":
    main()
