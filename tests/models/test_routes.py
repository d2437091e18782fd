"""Where requests go, and with whose key. Nothing here is sent to a provider's address."""

import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from datetime import date

import pytest
from support.endpoint import Endpoint, Reply, in_order
from support.models import ask, model_at

from treadle.core.errors import ConfigError, ModelError
from treadle.core.providers import KEY_VARIABLES, PROVIDERS
from treadle.models.credentials import key_variables
from treadle.models.factory import make_model
from treadle.models.settings import ModelSettings

KEYS = {name: f"<{name}>" for name in KEY_VARIABLES if name not in ("TREADLE_API_KEY", "PORTKEY_VIRTUAL_KEY")}


def route(name, variables=KEYS, **settings):
    return make_model(ModelSettings(model_name=name, **settings), variables).route


def keys_in(found):
    return [name for name, value in KEYS.items() if value in str(found.headers)]


@pytest.mark.parametrize(
    ("name", "url", "model", "key"),
    [
        ("openai/gpt-5", "https://api.openai.com/v1/responses", "gpt-5", "OPENAI"),
        ("gpt-5", "https://api.openai.com/v1/responses", "gpt-5", "OPENAI"),
        ("claude-opus-4-6", "https://api.anthropic.com/v1/messages", "claude-opus-4-6", "ANTHROPIC"),
        ("deepseek/deepseek-chat", "https://api.deepseek.com/chat/completions", "deepseek-chat", "DEEPSEEK"),
        ("openrouter/openai/gpt-5", "https://openrouter.ai/api/v1/chat/completions", "openai/gpt-5", "OPENROUTER"),
        ("zai/glm-5.3", "https://api.z.ai/api/paas/v4/chat/completions", "glm-5.3", "ZAI"),
        ("hosted_vllm/Qwen/Qwen3", "http://localhost:8000/v1/chat/completions", "Qwen/Qwen3", "VLLM"),
    ],
)
def test_a_name_gives_the_address_the_protocol_and_the_key(name, url, model, key):
    found = route(name)
    assert (found.url.geturl(), found.model, keys_in(found)) == (url, model, [f"{key}_API_KEY"])


@pytest.mark.parametrize("name", [name for name, row in PROVIDERS.items() if row.base_url])
def test_a_missing_key_is_named_unless_the_server_is_local(name):
    if PROVIDERS[name].local:
        assert route(f"{name}/m", {}).headers == {}
    else:
        with pytest.raises(ConfigError, match=f"treadle config set {PROVIDERS[name].key_variables[0]}"):
            route(f"{name}/m", {})


@pytest.mark.parametrize(
    ("name", "settings", "keys"),
    [
        ("openai/m", {"base_url": "https://other.example/v1"}, []),
        ("gpt-4o", {"base_url": "https://other.example/v1"}, []),
        ("anthropic/m", {"base_url": "http://api.anthropic.com"}, []),
        ("openai/m", {"base_url": "https://api.deepseek.com"}, ["DEEPSEEK_API_KEY"]),
        ("openai/m", {"model_kwargs": {"api_base": "https://api.groq.com/openai/v1"}}, ["GROQ_API_KEY"]),
        ("openai/m", {"model_kwargs": {"api_base": "https://proxy.example/v1"}}, ["OPENAI_API_KEY"]),
        ("zai/m", {"base_url": "https://api.z.ai/api/coding/paas/v4"}, ["ZAI_API_KEY"]),
        ("vllm/m", {"base_url": "http://gpu.example:8000"}, ["VLLM_API_KEY"]),
        ("openai/m", {"auth": "none"}, []),
    ],
)
def test_a_providers_key_does_not_follow_a_foreign_address(name, settings, keys):
    assert keys_in(route(name, **settings)) == keys


def test_a_providers_own_address_variable_takes_its_key_along_and_needs_none():
    found = route("openai/m", KEYS | {"OPENAI_API_BASE": "https://proxy.example/v1/"})
    assert (found.url.geturl(), keys_in(found)) == ("https://proxy.example/v1/chat/completions", ["OPENAI_API_KEY"])
    assert route("my-model", {"OPENAI_BASE_URL": "http://localhost:1/v1"}).headers == {}


def test_a_gateway_given_by_its_address_gets_the_whole_name():
    found = route("anthropic/claude-sonnet-4.5", base_url="https://openrouter.ai/api/v1")
    assert (found.model, found.protocol, keys_in(found)) == (
        "anthropic/claude-sonnet-4.5",
        "chat",
        ["OPENROUTER_API_KEY"],
    )


@pytest.mark.parametrize(
    ("base_url", "protocol", "url"),
    [
        ("http://host:1", None, "http://host:1/v1/chat/completions"),
        (" http://host/api/ ", None, "http://host/api/chat/completions"),
        ("http://host/v1/responses", None, "http://host/v1/responses"),
        ("http://host/chat/completions?a=b", None, "http://host/chat/completions?a=b"),
        ("http://host/v1", "messages", "http://host/v1/messages"),
        ("http://[::1]:1/anthropic", "messages", "http://[::1]:1/anthropic/v1/messages"),
    ],
)
def test_base_urls_work_as_people_write_them(base_url, protocol, url):
    found = route("google/gemma-4", base_url=base_url, protocol=protocol)
    assert (found.url.geturl(), found.model) == (url, "google/gemma-4")


def test_azure_in_both_of_its_forms():
    variables = {"AZURE_OPENAI_ENDPOINT": "https://mine.example/", "AZURE_OPENAI_API_KEY": "k"}
    new, old = (
        route("azure/d", variables),
        route("azure/d", variables, model_kwargs={"api_version": date(2024, 10, 21)}),
    )
    assert (new.url.geturl(), new.headers) == ("https://mine.example/openai/v1/chat/completions", {"api-key": "k"})
    assert old.url.geturl() == "https://mine.example/openai/deployments/d/chat/completions?api-version=2024-10-21"


@pytest.mark.parametrize(
    ("variables", "settings", "header", "value"),
    [
        ({"ANTHROPIC_API_KEY": "k\r\n"}, {}, "x-api-key", "k"),
        ({"ANTHROPIC_AUTH_TOKEN": "k"}, {}, "authorization", "Bearer k"),
        ({"ANTHROPIC_API_KEY": "other"}, {"api_key": "k", "auth": "bearer"}, "authorization", "Bearer k"),
        ({}, {"model_kwargs": {"api_key": "k"}}, "x-api-key", "k"),
        ({}, {"model_kwargs": {"extra_headers": {"X-Team": "a"}}}, "x-team", "a"),
    ],
)
def test_headers_reach_the_server(variables, settings, header, value):
    with Endpoint(in_order(Reply("Ok"))) as endpoint:
        ask(make_model(ModelSettings("anthropic/m", **settings), variables | {"ANTHROPIC_BASE_URL": endpoint.url}))
    (request,) = endpoint.requests
    assert request.headers[header] == value and "anthropic-version" in request.headers and "api_key" not in request.text


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("", {}, "TREADLE_MODEL"),
        ("mystery", {}, "provider/model"),
        ("azure/d", {}, "AZURE_OPENAI_ENDPOINT"),
        ("m", {"base_url": "localhost:8000"}, "must look like"),
        ("m", {"base_url": "http://host:port"}, "must look like"),
        ("m", {"base_url": "http://me:secret@host"}, "'http://…@host' must"),
        ("openai/m", {"api_key": "sk-é"}, "model.api_key"),
        ("openai/m", {"timeout": 5, "model_kwargs": {"timeout": 6}}, "differ"),
        ("openai/m", {"model_kwargs": {"api_base": "http://a", "base_url": "http://b"}}, "differ"),
        ("openai/m", {"model_kwargs": {"max_tokens": "many"}}, "Bad value"),
        ("openai/m", {"model_kwargs": {"messages": []}}, "Remove it"),
        ("openai/m", {"model_kwargs": [{}]}, "roulette"),
        ("openai/m", {"model_class": "openruter"}, "Did you mean 'openrouter'"),
        ("openai/m", {"action_regex": "("}, "not a regular expression"),
        ("openai/m", {"fallback": {"model_nam": "x"}}, "model.fallback"),
    ],
)
def test_bad_settings_are_refused_before_any_request(name, settings, words):
    with pytest.raises(ConfigError, match=words):
        route(name, **settings)


@pytest.fixture
def secure_endpoint(tmp_path):
    """It serves TLS as model.test and as 127.0.0.1, with a certificate that nobody has signed."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=model.test"
    names = "subjectAltName=DNS:model.test,IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-addext", names, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    endpoint = Endpoint(in_order(Reply("Ok")))
    endpoint.socket = context.wrap_socket(endpoint.socket, server_side=True)
    endpoint.url, endpoint.certificate = endpoint.url.replace("http", "https"), str(certificate)
    with endpoint:
        yield endpoint


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_certificate_is_trusted_only_once_its_authority_is_named(secure_endpoint, monkeypatch, variable):
    with pytest.raises(ModelError, match="SSL_CERT_FILE"):
        ask(model_at(secure_endpoint.url, retries=0))
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv(variable, secure_endpoint.certificate)
    assert [ask(model_at(secure_endpoint.url)).text for _ in range(2)] == ["Ok", "Ok"]
    assert len({request.port for request in secure_endpoint.requests}) == 1


def relay(source, sink):
    with suppress(OSError), sink:
        while data := source.recv(65536):
            sink.sendall(data)


def test_https_goes_through_the_proxy_with_its_login(secure_endpoint, monkeypatch):
    asked = []

    def tunnel():
        client, _ = proxy.accept()
        with client.makefile("rb") as lines:
            asked.extend(iter(lines.readline, b"\r\n"))
        upstream = socket.create_connection(secure_endpoint.server_address)
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        threading.Thread(target=relay, args=(upstream, client), daemon=True).start()
        relay(client, upstream)

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        threading.Thread(target=tunnel, daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://me:p%40ss@127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("SSL_CERT_FILE", secure_endpoint.certificate)
        assert ask(model_at("https://model.test", retries=0)).text == "Ok"
    assert asked[0].startswith(b"CONNECT model.test:443 ") and b"proxy-authorization: Basic bWU6cEBzcw==\r\n" in asked
    assert "proxy-authorization" not in secure_endpoint.requests[0].headers


def test_http_goes_through_the_proxy_except_to_this_machine(monkeypatch):
    with Endpoint(in_order(Reply("Proxy"))) as proxy, Endpoint(in_order(Reply("Direct"))) as local:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert [ask(model_at(url, retries=0)).text for url in ("http://model.test", local.url)] == ["Proxy", "Direct"]
    assert proxy.requests[0].path == "http://model.test/v1/chat/completions"
    assert proxy.requests[0].headers["host"] == "model.test"


AWS = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}


@pytest.mark.parametrize(
    ("settings", "more"),
    [
        ({"model_name": "anthropic/claude-sonnet-4-5"}, set()),
        ({"model_name": "bedrock/some-model"}, AWS),
        ({"model_name": "gpt-5", "fallback": {"model_name": "a", "fallback": "bedrock/b"}}, AWS),
        ({"model_name": "a", "model_kwargs": {"custom_llm_provider": "ai21"}}, {"AI21_API_KEY"}),
        (
            {"model_kwargs": [{"model_name": 7}, {"model_name": "vertex_ai/a"}]},
            {"GOOGLE_APPLICATION_CREDENTIALS", "VERTEXAI_CREDENTIALS"},
        ),
    ],
)
def test_a_clouds_credentials_are_keys_only_where_a_model_uses_them(settings, more):
    assert set(key_variables(ModelSettings(**settings))) == {*KEY_VARIABLES, *more}
