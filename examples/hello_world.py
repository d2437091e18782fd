"""A model, an environment and an agent. Usage: python hello_world.py MODEL TASK"""

import sys

from treadle import Agent, LocalEnvironment, ToolCall


def ask_me(call: ToolCall) -> bool:
    return input(f"Run {call.arguments}? [y/N] ") == "y"


model, task = sys.argv[1:]
with Agent(model, LocalEnvironment(), approve=ask_me) as agent:
    result = agent.run(task)
print(f"{result.status}: {result.text}")
