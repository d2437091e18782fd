"""A small shop whose orders are placed once, even if the agent dies in the middle of placing one.

    python orders.py shop.db --crash    # is killed after the order is stored, before its result is recorded
    python orders.py shop.db            # resumes, and ends with one order

A rule stands in for the model, so this runs offline. Pass a model's name to Agent for the real thing.
"""

import os
import signal
import sqlite3
import sys
from contextlib import closing

from treadle import Agent, FunctionModel, Prompt, ToolCall, UserMessage, tool

SHOP, CRASH = sys.argv[1], "--crash" in sys.argv


def open_shop() -> closing[sqlite3.Connection]:
    shop = sqlite3.connect(SHOP, isolation_level=None)
    shop.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, key TEXT UNIQUE, sku TEXT, units INTEGER)")
    return closing(shop)


@tool(idempotent=True)
def place_order(sku: str, units: int, idempotency_key: str) -> str:
    """Order units of an article."""
    with open_shop() as shop:
        # The shop owns the fact: its unique key is what makes a second attempt harmless.
        shop.execute("INSERT OR IGNORE INTO orders VALUES (NULL, ?, ?, ?)", (idempotency_key, sku, units))
        [number] = shop.execute("SELECT id FROM orders WHERE key = ?", (idempotency_key,)).fetchone()
    if CRASH:
        os.kill(os.getpid(), signal.SIGKILL)
    return f"Order {number} is placed."


def clerk(prompt: Prompt) -> ToolCall | str:
    latest = prompt.messages[-1]
    return ToolCall("place_order", {"sku": "A-113", "units": 40}) if isinstance(latest, UserMessage) else latest.text


with Agent(FunctionModel(clerk), tools=[place_order], session="order", journal=f"{SHOP}.journal", mode="yolo") as agent:
    result = agent.resume() if agent.events() else agent.run("Order 40 of A-113.")

with open_shop() as shop:
    print(result.text, "Orders in the shop:", *shop.execute("SELECT count(*) FROM orders").fetchone())
