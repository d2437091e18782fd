"""How soon the prompt is ready, against the unattended start-up, and how the cost of rendering grows with a reply.

python benchmarks/terminal.py
"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import pexpect

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.endpoint import Endpoint, Reply, in_order
from support.runner import Runner

from treadle.frontends.terminal.layout import to_ansi
from treadle.frontends.terminal.markdown import MarkdownStream

RUNS = 9
TOKEN = 4  # characters
TOKENS_A_FRAME = 10
WIDTH = 100
SHAPES = {  # an opening, and what is repeated
    "mixed Markdown": ("", "## Title\n\nSome **bold** words and `code`.\n\n- an item\n\n```python\nx = f(1)\n```\n\n"),
    "one paragraph": ("", "Some **bold** words, `code` and plain text that goes on. "),
    "one Chinese paragraph": ("", "这是一段没有空格的很长的文字，"),
    "one code block": ("```python\n", "def double(x):\n    return x * 2  # twice\n"),
    "one open string": ('```python\n"""\n', "a line of a docstring that never ends\n"),
    "one table": ("| a | b |\n|---|---|\n", "| some words | `code` |\n"),
}


def unattended_start(cli: Runner, endpoint: Endpoint) -> float:
    """From starting the program to its first request."""
    began = time.monotonic()
    cli.run(endpoint, ["-t", "Hello.", "-y", *cli.options()])
    return endpoint.requests[-1].arrived - began


def prompt_ready(cli: Runner, endpoint: Endpoint) -> float:
    """From starting the program until its prompt is drawn and takes keys."""
    began = time.monotonic()
    with closing(pexpect.spawn(cli.program, cli.options(), cwd=cli.work, env=cli.env(endpoint))) as child:
        child.delayafterread = None
        child.expect_exact("context")
        return time.monotonic() - began


def render(opening: str, repeated: str, tokens: int) -> float:
    text = (opening + repeated * tokens)[: tokens * TOKEN]
    stream, began = MarkdownStream(), time.process_time()
    for number in range(tokens):
        rows = stream.feed(text[number * TOKEN : (number + 1) * TOKEN], WIDTH)
        for row in rows + (stream.preview(WIDTH) if number % TOKENS_A_FRAME == 0 else []):
            to_ansi(row)
    for row in stream.finish(WIDTH):
        to_ansi(row)
    return time.process_time() - began


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Runner(Path(folder))) as cli,
        Endpoint(in_order(Reply("Hello."))) as endpoint,
    ):
        pairs = [(unattended_start(cli, endpoint), prompt_ready(cli, endpoint)) for _ in range(RUNS + 1)][1:]
    unattended, prompt = (median(times) for times in zip(*pairs, strict=True))
    print(f"Unattended start-up {unattended * 1000:.0f} ms, prompt ready {prompt * 1000:.0f} ms", end="")
    print(f": {prompt / unattended:.2f} times as long (medians of {RUNS})\n")
    print(f"Microseconds a token, with a frame every {TOKENS_A_FRAME}. Linear cost keeps a row level.")
    print(f"{'tokens':22}{5_000:8,}{10_000:8,}{20_000:8,}")
    for name, shape in SHAPES.items():
        render(*shape, 100)
        print(f"{name:22}" + "".join(f"{render(*shape, n) / n * 1e6:8.0f}" for n in (5_000, 10_000, 20_000)))


if __name__ == "__main__":
    main()
