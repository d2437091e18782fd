"""Runs `harbor ARGUMENTS` beside an endpoint that plays a file of commands, and prints what the model was told."""

import json
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.endpoint import Endpoint, Reply, error, in_order
from support.runner import KEY

plan, *harbor = sys.argv[1:]
replies = [
    Reply(calls=[("bash", call)]) if call else error(401, f"Wrong key. It was {KEY}")
    for call in json.loads(Path(plan).read_text())
]
with Endpoint(in_order(*replies)) as endpoint:
    model = ["-m", "openai/gpt-4o", "--ae", f"OPENAI_API_KEY={KEY}", "--ae", f"OPENAI_BASE_URL={endpoint.url}/v1"]
    subprocess.run([*harbor, *model], stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True)
last = endpoint.requests[-1]
print(json.dumps({"results": last.results, "text": last.text, "tokens": sum(r.tokens for r in endpoint.requests)}))
