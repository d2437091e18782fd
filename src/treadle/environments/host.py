"""What an environment may know of the machine that the agent runs on."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from treadle import system

_PROVIDERS = (
    "AI_GATEWAY|ANTHROPIC|AZURE|AZURE_AI|AZURE_OPENAI|BASETEN|CEREBRAS|COHERE|DASHSCOPE|DATABRICKS|DEEPINFRA|DEEPSEEK|"
    "FIREWORKS|FIREWORKS_AI|GEMINI|GOOGLE|GROQ|HOSTED_VLLM|HUGGINGFACE|LITELLM|LITELLM_PROXY|LLAMACPP|LM_STUDIO|"
    "MINIMAX|MISTRAL|MOONSHOT|MOONSHOTAI|NEBIUS|NOVITA|NVIDIA_NIM|OLLAMA|OPENAI|OPENROUTER|PERPLEXITYAI|PORTKEY|"
    "REPLICATE|REQUESTY|SAMBANOVA|TOGETHER|TOGETHERAI|TREADLE|VERCEL_AI_GATEWAY|VLLM|VOLCENGINE|XAI|ZAI"
)
_MODEL_KEY = f"({_PROVIDERS})_(API_KEY|AUTH_TOKEN|VIRTUAL_KEY)|AWS_BEARER_TOKEN_BEDROCK"


class Host(Struct, frozen=True):
    folder: Path  # the default working folder of local commands
    variables: Mapping[str, str]  # without model keys
    hidden: Sequence[Path]  # treadle's own folders


def this_host(forwarded: Sequence[str]) -> Host:
    """For an environment that was made with no agent around it."""
    variables = {name: value for name, value in os.environ.items() if name in forwarded or not is_model_key(name)}
    return Host(Path.cwd(), variables, (system.config_folder(), system.data_folder()))


def is_model_key(name: str) -> bool:
    return re.fullmatch(_MODEL_KEY, name) is not None
