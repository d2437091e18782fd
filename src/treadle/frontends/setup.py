"""Choosing a model and giving its key, at the first run or with `treadle config setup`."""

import os
from collections.abc import Mapping

import click

from treadle.config.editing import saving, set_setting
from treadle.config.keys import load_variables, save_variable
from treadle.config.layers import Config
from treadle.config.sources import user_file
from treadle.core.errors import ConfigError
from treadle.core.providers import PROVIDERS, Provider
from treadle.core.text import suggest
from treadle.models.route import find_route
from treadle.models.settings import ModelSettings

_DEMO = "demo"


def first_run() -> bool:
    """Ask at the terminal, and save the choice. False if the user would rather try the demo."""
    click.echo("Welcome to treadle. It needs a model.")
    variables = load_variables()
    for provider in PROVIDERS.values():
        if provider.suggested and (found := _key_variable(provider, variables)):
            if click.confirm(f"{found} is set. Use {provider.suggested}?", default=True):
                _save(provider.suggested, {})
                return True
            break
    return choose_model(offer_demo=True)


def choose_model(offer_demo: bool = False) -> bool:
    """Nothing is saved until every question has its answer."""
    variables = load_variables()
    name = _ask_provider(variables, offer_demo)
    if name == _DEMO:
        return False
    while True:
        model, new = _ask_details(name, variables)
        try:
            find_route(ModelSettings(model_name=model), {**variables, **new})
        except ConfigError as error:
            click.echo(str(error))
        else:
            _save(model, new)
            return True


def _key_variable(provider: Provider, variables: Mapping[str, str]) -> str | None:
    return next((name for name in provider.key_variables if name in variables), None)


def _ask_provider(variables: Mapping[str, str], offer_demo: bool) -> str:
    hosted = [name for name, row in PROVIDERS.items() if not row.local]
    own = [name for name, row in PROVIDERS.items() if row.local]
    lines = {"Services": ", ".join(hosted), "Your own server": f"{', '.join(own)} (or any server like OpenAI's)"}
    lines |= {"No key yet": f"{_DEMO}, an offline tour with a stand-in for the model"} if offer_demo else {}
    click.echo()
    for title, text in lines.items():
        click.echo(click.wrap_text(text, initial_indent=f"  {title:17}", subsequent_indent=" " * 19))
    click.echo()
    names = [*hosted, *own, *[_DEMO] * offer_demo]

    def known(answer: str) -> str:
        if (name := answer.strip().lower()) not in names:
            raise click.UsageError(f"That is not in the list. {suggest(name, names)}")
        return name

    with_key = (name for name, row in PROVIDERS.items() if _key_variable(row, variables))
    return str(click.prompt("Provider", next(with_key, _DEMO if offer_demo else None), value_proc=known))


def _ask_details(name: str, variables: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The model's whole name, and the variables to save. They are the provider's own, so no other is affected."""
    provider, new = PROVIDERS[name], {}
    if provider.local or not provider.base_url:
        usual = next((variables[n] for n in provider.url_variables if n in variables), provider.base_url)
        if (address := click.prompt("Address", usual or None).strip()) != usual:
            new[provider.url_variables[0]] = address
    model = click.prompt("Model", provider.suggested.removeprefix(f"{name}/") or None).strip()
    present = _key_variable(provider, variables)
    variable = present or provider.key_variables[0]
    hint = "; Enter keeps the present one" if present else "; Enter for none" if provider.local else ""
    if key := click.prompt(f"{variable} (not shown{hint})", "" if hint else None, True, show_default=False).strip():
        new[variable] = key
    return f"{name}/{model.removeprefix(f'{name}/')}", new


def _save(model: str, variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        keep_variable(name, value)
    set_setting("model.model_name", model)
    click.echo(f"Saved {model} as your model in {user_file()}. To change it: treadle config setup\n")
    in_force = Config().settings.model
    if in_force.model_name != model:
        click.echo("TREADLE_MODEL is set too, and wins. Unset it.")
    if in_force.base_url or in_force.api_key:
        click.echo("An address or a key from before still applies to it. To see which: treadle config show model")


@saving()
def keep_variable(name: str, value: str) -> None:
    click.echo(f"Saved {name} in {save_variable(name, value)}.")
    if os.environ.get(name) not in (None, "", value):
        click.echo(f"{name} is also set in this shell, and that value wins. Unset it there.")
