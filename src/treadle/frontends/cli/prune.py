"""`treadle prune`"""

import click

from treadle.core.text import visible


@click.command("prune")
@click.option("-n", "--dry-run", is_flag=True, help="List the leftovers, and remove nothing.")
def command(dry_run: bool) -> None:
    """Remove containers that killed runs left behind.

    Those of running agents, and of other programs, are never touched. A turn cannot be resumed once its container
    is removed.
    """
    from treadle.environments.leftovers import prune

    problems = []
    for resource, problem in prune(dry_run=dry_run):
        verb = "Cannot remove" if problem else "Would remove" if dry_run else "Removed"
        target = resource.target[:20] if resource.kind == "container" else resource.target
        click.echo(visible(f"{verb} {resource.kind} {target}{problem and ': '}{problem}"), err=bool(problem))
        problems.append(problem)
    if not problems:
        click.echo("Nothing is left over.")
    if any(problems):
        raise SystemExit(1)
