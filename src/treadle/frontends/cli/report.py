"""`treadle report`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from treadle.batch.presenting import table, to_html, verdict
from treadle.batch.report import Comparison, Run, compare, read_runs
from treadle.core.text import visible
from treadle.formats.files import indented, write_file

_MOST_NAMED = 20


@click.command()
@click.argument("folders", nargs=-1, required=True, metavar="DIR...", type=click.Path(True, False, path_type=Path))
@click.option(
    "-o", "--output", "--html", type=Path, metavar="FILE", help="The page: report.html in the first DIR unless set."
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(folders: tuple[Path, ...], output: Path | None, as_json: bool) -> None:
    """Sum up batches, compare each with the first, and write one HTML page with plots."""
    runs = read_runs(folders)
    comparisons = [compare(runs[0], other) for other in runs[1:]]
    if as_json:
        click.echo(indented({"runs": [run.summary for run in runs], "comparisons": comparisons}), nl=False)
    else:
        click.echo(visible("\n".join(_lines(runs, comparisons))))
    page = output or folders[0] / "report.html"
    write_file(page, to_html(runs, comparisons).encode(errors="replace"))
    click.echo(visible(f"Plots, and every instance: {page}"), err=True)


def _lines(runs: Sequence[Run], comparisons: Sequence[Comparison]) -> Iterator[str]:
    rows = table([run.summary for run in runs])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        yield "   ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
    for comparison in comparisons:
        yield f"\n{verdict(comparison)}"
        for word, names in (("better", comparison.better), ("worse", comparison.worse)):
            if names:
                yield f"  {word}: {', '.join(names[:_MOST_NAMED])}{', …' * (len(names) > _MOST_NAMED)}"
