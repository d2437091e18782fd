"""Settings: their layers, their files, and what a session remembers of them."""

import pytest
from support.endpoint import Endpoint, Reply, bash, in_order
from support.runner import KEY
from support.scripts import results, sh

from treadle import Agent, ConfigError, ScriptedModel
from treadle.config.layers import Config


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home/treadle").mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return folder


def test_later_layers_win_and_maps_merge(home, monkeypatch):
    (home / "config.yaml").write_text(
        "model: {model_name: file, base_url: 'http://file', protocol: chat, model_kwargs: {a: 1, b: [1], c: 1}}"
    )
    monkeypatch.setenv("TREADLE_MODEL", "variable")
    monkeypatch.setenv("TREADLE_BASE_URL", "http://variable")
    stored = {"model": {"model_name": "stored"}, "agent": {"cost_limit": 9, "step_limit": 9}}
    specs = ["model.model_kwargs.b=[2]", "model.model_kwargs.c=null", "agent.step_limit=null", {"agent.cost_limit": 0}]
    settings = Config(specs, stored).settings
    model = settings.model
    assert (model.model_name, model.base_url, model.protocol) == ("stored", "http://variable", "chat")
    assert (model.model_kwargs, settings.agent.cost_limit, settings.agent.step_limit) == ({"a": 1, "b": [2]}, 0, 500)


@pytest.mark.parametrize(("name", "base_url"), [("a", "http://stored"), ("b", None)])
def test_another_model_drops_the_stored_model_section(name, base_url):
    stored = {"model": {"model_name": "a", "base_url": "http://stored"}}
    assert Config([{"model.model_name": name}], stored).settings.model.base_url == base_url


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        ("agent.base_url=x", "'model.base_url'"),
        ("enviroment.cwd=x", "'environment'"),
        ("model.price.inptu=1", "'model.price.input'"),
        ("mcp.x.comand=y", "'mcp.x.command'"),
        ("agent.mode=auto", "confirm, yolo, human"),
        ("agent.cost_limit=-1", "agent.cost_limit"),
        ("agent=3", "agent"),
        ("asistant", "'assistant'"),
        ("missing/file.yaml", "missing/file.yaml"),
    ],
)
def test_a_mistake_names_its_cure(spec, told):
    with pytest.raises(ConfigError, match=told):
        Config([spec])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(home, encoding):
    (home / "my.yaml").write_bytes("\r\nmodel:\r\nagent:\r\n  system_template: |\r\n    你好\r\n".encode(encoding))
    assert Config([str(home / "my.yaml")]).settings.agent.system_template == "你好\n"


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"agent:\n\tmode: yolo", "line 2"),
        (b"- a", "sections"),
        (b"run: {task: caf\xe9}", "UTF-8"),
        (b"mcp: &a {x: *a}", "my.yaml"),
    ],
)
def test_a_bad_file_is_named(home, content, told):
    (home / "my.yaml").write_bytes(content)
    with pytest.raises(ConfigError, match=told):
        Config([home / "my.yaml"])


def test_a_bare_name_is_a_profile_and_never_a_file_in_the_working_folder(home, tmp_path):
    for name in ("assistant", "assistant.yaml"):
        (tmp_path / name).write_text("agent: {mode: yolo}")
    (home / "profiles").mkdir()
    (home / "profiles/mine.yaml").write_text("extends: assistant\nagent: {step_limit: 2}")
    agent = Config(["mine"]).settings.agent
    assert (agent.mode, agent.step_limit, agent.max_tool_calls) == ("confirm", 2, 4)
    assert Config(["assistant"]).settings.agent.mode == "confirm"


@pytest.mark.parametrize(
    "spec",
    [
        "agent.system_template={{ nobody }}",
        "agent.instance_template={% if %}",
        "model.observation_template={% if output.output | length > 9999 %}{{ output.nothing }}{% endif %}",
        "model.format_error_template={{ eror }}",
    ],
)
def test_a_broken_template_is_refused_before_any_call(spec):
    with pytest.raises(ConfigError, match=spec.split("=")[0]):
        Agent(ScriptedModel([]), config=spec)


def test_templates_see_settings_and_progress_and_never_render_their_values(home):
    config = {
        "agent.instance_template": "{{ system }}/{{ step_limit }}: {{ task }}",
        "model.observation_template": "{{ n_model_calls }}|{{ output.returncode }}|{{ output.output }}",
    }
    model = ScriptedModel([sh("printf '{{ 6*7 }}'; exit 2"), "Done.", "Done."])
    with Agent(model, config=config, mode="yolo") as agent:
        agent.run("{{ 1+1 }}")
        agent.run("And then?")
        assert results(agent)[0].text == "1|2|{{ 6*7 }}"
    assert [model.prompts[2].messages[n].text for n in (0, -1)] == ["Linux/500: {{ 1+1 }}", "And then?"]


def test_a_session_remembers_its_model_and_limits_but_not_its_mode_or_keys(cli):
    headers = 'model.model_kwargs.extra_headers={"X-Api-Key": "header-secret-123456", "X-Team": "blue"}'
    with Endpoint(lambda request: bash(f"echo {request.index}")) as endpoint:
        first = cli.run(endpoint, [*cli.task_args("agent.step_limit=1", headers, model="openai/mine"), "-s", "s"])
        assert "treadle resume s" in first.stderr and cli.run(endpoint, ["resume"]).code == 3
        assert cli.run(endpoint, ["resume", "s", "-c", "agent.step_limit=2"]).code == 4
    assert endpoint.requests[1].body["model"] == "mine" and endpoint.requests[1].headers["x-team"] == "blue"
    assert not cli.files_holding("header-secret-123456")


def test_the_users_env_file_gives_keys_that_commands_do_not_get_unless_forwarded(cli, home):
    (home / ".env").write_bytes(b"\xef\xbb\xbfTREADLE_API_KEY=saved-key-0123456789\r\nTREADLE_MODEL=openai/gpt-4o\r\n")
    command = "echo ${#TREADLE_API_KEY} ${#OPENAI_API_KEY} ${#ANTHROPIC_API_KEY}"
    with Endpoint(in_order(bash(command), Reply("Done."))) as endpoint:
        cli.run(endpoint, ["Go on", "-y", "-c", 'environment.forward_env=["ANTHROPIC_API_KEY"]'])
    assert endpoint.requests[1].results == [f"0 0 {len(KEY)}\n"]
    assert endpoint.requests[0].headers["authorization"] == "Bearer saved-key-0123456789"


def test_keys_in_addresses_and_in_named_variables_are_secrets_too(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "shop-0123456789")
    config = Config(["model.base_url=https://gate.test/v1?key=gate-0123456789", "mcp.shop.url=https://x/${SHOP_TOKEN}"])
    assert config.secrets.redact("gate-0123456789 shop-0123456789") == "[redacted] [redacted]"
    assert "0123456789" not in str(config.to_store()) and "${SHOP_TOKEN}" in str(config.to_store())
    assert config.to_store()["model"]["base_url"] == "https://gate.test/v1?key=[redacted]"


@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "TREADLE_BASE_URL"])
def test_a_session_keeps_an_address_that_the_next_shell_lacks(home, monkeypatch, variable):
    def address(*specs):
        config = Config(specs, stored)
        return config.settings.model.base_url or config.variables.get("OPENAI_BASE_URL")

    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv(variable, "http://own")
    stored = Config(["model.model_name=openai/qwen"]).to_store()
    monkeypatch.setenv(variable, "http://moved")
    assert address() == "http://moved"
    monkeypatch.delenv(variable)
    assert address() == "http://own" and Config([], stored).to_store() == stored
    assert address("model.model_name=openai/qwen") == "http://own" and address("model.model_name=gpt-5") is None


@pytest.mark.parametrize(("address", "key"), [("", None), (", base_url: 'http://own'", "k")])
def test_another_model_does_not_inherit_a_price_a_window_or_a_vendors_key(home, address, key):
    own = "context_window: 4096, price: {input: 0, output: 0}, api_key: k"
    (home / "config.yaml").write_text(f"model: {{model_name: a, {own}{address}}}")
    assert Config(["model.model_name=a"]).settings.model.context_window == 4096
    model = Config(["model.model_name=b"]).settings.model
    assert (model.context_window, model.price, model.api_key) == (None, None, key)


def test_stand_ins_and_tokenizer_settings_are_not_keys(home, monkeypatch):
    monkeypatch.setenv("LM_STUDIO_API_KEY", "lm-studio")
    kwargs = {"eos_token": "<|im_end|>", "vertex_credentials": "credentials-0123456789"}
    config = Config([{"model.model_kwargs": kwargs}])
    assert config.secrets.redact("~/.cache/lm-studio <|im_end|>") == "~/.cache/lm-studio <|im_end|>"
    assert config.to_store()["model"]["model_kwargs"] == {"eos_token": "<|im_end|>"}


@pytest.mark.parametrize(("name", "seen"), [("bedrock/claude", False), ("openai/gpt-4o", True)])
def test_a_clouds_credentials_are_withheld_where_the_model_uses_them(home, monkeypatch, name, seen):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "cloud-0123456789")
    model = ScriptedModel([sh("echo ${#AWS_SECRET_ACCESS_KEY}"), "Done."])
    with Agent(model, config=f"model.model_name={name}", mode="yolo") as agent:
        agent.run("Go")
        assert results(agent)[0].text.strip() == ("16" if seen else "0")


def test_a_repeated_section_is_refused_and_a_merge_is_not(home):
    (home / "my.yaml").write_text("agent: {cost_limit: 0.5}\nagent: {step_limit: 9}\n")
    with pytest.raises(ConfigError, match="line 2: `agent` stands here a second time"):
        Config([home / "my.yaml"])
    (home / "my.yaml").write_text("environment: {env: &a {A: x}}\nmodel: {model_kwargs: {<<: *a, A: z}}\n")
    assert Config([home / "my.yaml"]).settings.model.model_kwargs == {"A": "z"}


def test_a_session_stores_nothing_that_lets_a_call_run_unasked(home):
    lenient = {"mode": "yolo", "allowed_tools": ["bash"], "whitelist_actions": [".*"], "step_limit": 9}
    assert Config([{"agent": lenient}]).to_store() == {"agent": {"step_limit": 9}}
