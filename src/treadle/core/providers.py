"""The services that treadle knows by name. A model is called `provider/model`, and a new provider is a row here."""

from typing import Literal

from msgspec import Struct

WireProtocol = Literal["chat", "responses", "messages"]
Auth = Literal["bearer", "x-api-key", "api-key", "none"]
Quirk = Literal[
    "max_completion_tokens",  # the name of the output limit on Chat
    "nested_effort",  # reasoning: {effort} on Chat too
    "usage_unasked",  # no stream_options
    "nine_character_ids",
    "no_user_after_tool",
    "reasoning_content_required",
    "signature_required",
    "auto_cache",  # a request field switches Claude's cache on, instead of marks
]


class Provider(Struct, frozen=True):
    base_url: str  # empty where every user has an address of their own
    key_variables: tuple[str, ...] = ()
    url_variables: tuple[str, ...] = ()
    suggested: str = ""  # a whole model name to offer at set-up
    prices: str | None = None  # its name in the price table; empty to go by the model's name, None for no look-up
    gateway: bool = False  # its own names for models are of the form maker/model
    local: bool = False  # usually self-hosted, and then without a key
    protocol: WireProtocol = "chat"
    auth: Auth = "bearer"
    root: str = "/v1"  # the path to add to an address that has none
    affinity: str = ""  # the request field that keeps a conversation near its prompt cache
    quirks: tuple[Quirk, ...] = ()


def _row(base_url: str, *stems: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """The address, then the variables' names as the vendors' SDKs and litellm form them."""
    urls = tuple(f"{stem}_{ending}" for stem in stems for ending in ("BASE_URL", "API_BASE"))
    return base_url, tuple(f"{stem}_API_KEY" for stem in stems), urls


PROVIDERS = {
    "anthropic": Provider(
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
        suggested="anthropic/claude-sonnet-5-5",
        prices="anthropic",
        protocol="messages",
        auth="x-api-key",
    ),
    "openai": Provider(
        *_row("https://api.openai.com/v1", "OPENAI"),
        suggested="openai/gpt-6.1-sol",
        prices="openai",
        protocol="responses",
        affinity="prompt_cache_key",
        quirks=("max_completion_tokens",),
    ),
    "gemini": Provider(
        *_row("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI"),
        suggested="gemini/gemini-3.8-flash",
        prices="google",
        root="/v1beta/openai",
        quirks=("signature_required",),
    ),
    "openrouter": Provider(
        *_row("https://openrouter.ai/api/v1", "OPENROUTER"),
        suggested="openrouter/anthropic/claude-sonnet-5.5",
        prices="openrouter",
        gateway=True,
        root="/api/v1",
        quirks=("nested_effort",),
    ),
    "deepseek": Provider(
        *_row("https://api.deepseek.com", "DEEPSEEK"),
        suggested="deepseek/deepseek-v4-pro",
        prices="deepseek",
        root="",
        quirks=("reasoning_content_required",),
    ),
    "azure": Provider(
        "",
        ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
        ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"),
        prices="azure",
        auth="api-key",
        root="/openai/v1",
        quirks=("max_completion_tokens",),
    ),
    "cerebras": Provider(*_row("https://api.cerebras.ai/v1", "CEREBRAS"), prices="cerebras"),
    "dashscope": Provider(*_row("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE")),
    "fireworks_ai": Provider(
        *_row("https://api.fireworks.ai/inference/v1", "FIREWORKS_AI", "FIREWORKS"), prices="fireworks"
    ),
    "groq": Provider(
        *_row("https://api.groq.com/openai/v1", "GROQ"), suggested="groq/openai/gpt-oss-120b", prices="groq"
    ),
    "mistral": Provider(
        *_row("https://api.mistral.ai/v1", "MISTRAL"),
        suggested="mistral/mistral-large-latest",
        prices="mistral",
        quirks=("usage_unasked", "nine_character_ids", "no_user_after_tool"),
    ),
    "moonshot": Provider(
        *_row("https://api.moonshot.ai/v1", "MOONSHOT", "MOONSHOTAI"), suggested="moonshot/kimi-k3", prices="moonshotai"
    ),
    "portkey": Provider(*_row("https://api.portkey.ai/v1", "PORTKEY"), prices=""),
    "requesty": Provider(
        *_row("https://router.requesty.ai/v1", "REQUESTY"), prices="", gateway=True, quirks=("auto_cache",)
    ),
    "together_ai": Provider(*_row("https://api.together.xyz/v1", "TOGETHER", "TOGETHERAI"), prices="together"),
    "xai": Provider(*_row("https://api.x.ai/v1", "XAI"), suggested="xai/grok-4.7", prices="x-ai"),
    "zai": Provider(*_row("https://api.z.ai/api/paas/v4", "ZAI"), suggested="zai/glm-5.3", prices="zai"),
    "llamacpp": Provider(*_row("http://localhost:8080/v1", "LLAMACPP"), local=True),
    "lm_studio": Provider(*_row("http://localhost:1234/v1", "LM_STUDIO"), local=True),
    "ollama": Provider(*_row("http://localhost:11434/v1", "OLLAMA"), local=True),
    "vllm": Provider(*_row("http://localhost:8000/v1", "VLLM", "HOSTED_VLLM"), local=True),
}

# A server that the user gave only an address for.
OTHER = Provider("", prices="", local=True)

ALIASES = {"hosted_vllm": "vllm", "ollama_chat": "ollama", "moonshotai": "moonshot", "google": "gemini"}

# Whose model it is, when its name has no provider in front.
FAMILIES = {
    "claude-": "anthropic",
    "gpt-": "openai",
    "chatgpt-": "openai",
    "o1": "openai",
    "o3": "openai",
    "o4": "openai",
    "gemini-": "gemini",
    "deepseek-": "deepseek",
    "grok-": "xai",
}

# The keys of the better-known providers that litellm serves for us.
LITELLM_KEYS = {
    "bedrock": "AWS_BEARER_TOKEN_BEDROCK",
    "perplexity": "PERPLEXITYAI_API_KEY",
    "cohere_chat": "COHERE_API_KEY",
    **{
        name: f"{name.upper()}_API_KEY"
        for name in (
            *("azure_ai", "baseten", "cohere", "databricks", "deepinfra", "huggingface", "litellm_proxy", "minimax"),
            *("nebius", "novita", "nvidia_nim", "replicate", "sambanova", "vercel_ai_gateway", "volcengine"),
        )
    },
}

KEY_VARIABLES = (
    "TREADLE_API_KEY",
    "PORTKEY_VIRTUAL_KEY",
    *dict.fromkeys(LITELLM_KEYS.values()),
    *(name for provider in PROVIDERS.values() for name in provider.key_variables),
)
