"""`treadle doctor`."""

import click
import msgspec

from treadle.config.sources import Spec
from treadle.core.text import counted, visible
from treadle.frontends.cli.common import settings_options

_COLOURS = {"ok": "green", "fault": "red"}


@click.command()
@click.option("--live", is_flag=True, help="Test the model instead, in at most 12 requests, and print a JSON report.")
@settings_options
def command(specs: list[Spec], live: bool) -> int:
    """Check the install, the store, the shell and the sandboxes, and name the cure for each fault."""
    if live:
        from treadle.frontends.doctor.live import try_model

        report = try_model(specs, lambda row: _print(row["status"], row["check"], row.get("detail", ""), err=True))
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
        return 0 if report["ok"] else 1
    from treadle.frontends.doctor.install import examine

    faults = 0
    for finding in examine(specs):
        _print(finding.status, finding.check, finding.detail)
        faults += finding.status == "fault"
    click.echo(f"\n{counted(faults, 'fault') if faults else 'No faults'}.")
    return 1 if faults else 0


def _print(status: str, check: str, detail: str, err: bool = False) -> None:
    mark = click.style(f"{status:7}", fg=_COLOURS.get(status, "yellow"))
    click.echo(f"{mark} {check:11} {visible(detail)}".rstrip().replace("\n", "\n" + " " * 20), err=err)
