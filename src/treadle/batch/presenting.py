"""A report in words, and as one page that runs no script and loads nothing."""

from collections.abc import Callable, Sequence
from importlib.resources import files

from msgspec import Struct

from treadle.batch.outcome import Outcome
from treadle.batch.report import Comparison, Run, Summary, score

_MOST_POINTS = 200


class Plot(Struct):
    title: str
    across: tuple[str, str]  # the labels at the two ends of the horizontal axis
    lines: list[list[tuple[float, float]]]  # one a run, with both coordinates between 0 and 1


def table(summaries: Sequence[Summary]) -> list[list[str]]:
    """Rows of a label and a cell for each run, under a row of their names."""
    columns = [_figures(summary) for summary in summaries]
    statuses = dict.fromkeys(status for summary in summaries for status in summary.statuses)
    most = max(len(summary.pass_at) for summary in summaries)
    ks = [k for k in range(1, most + 1) if most > 1 and (k <= 5 or k == most or k.bit_count() == 1 or k % 10 == 0)]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    rows[5:5] = [[f"pass@{k}", *(_percent(summary.pass_at.get(k)) for summary in summaries)] for k in ks]
    rows[2:2] = [[status, *(f"{summary.statuses.get(status, 0):,}" for summary in summaries)] for status in statuses]
    return [row for row in rows if any(row[1:])]


def _figures(summary: Summary) -> dict[str, str]:
    ended, usage = summary.finished + summary.unfinished, summary.usage
    low, high = summary.interval or (None, None)
    return {
        "": summary.name,
        "Model": ", ".join(summary.models) + " (settings changed midway)" * summary.mixed_settings,
        "Instances with a verdict": f"{summary.judged:,}",
        "Pass rate": _percent(summary.pass_rate) or "no check",
        "95% interval": f"{_percent(low)} to {_percent(high)}" if summary.interval else "",
        "Unfinished, not in the rate": _unless_none(summary.unfinished),
        "Not run": _unless_none(summary.not_run),
        "Flagged": _unless_none(summary.flagged),
        "Cost": dollars(summary.cost),
        "Of that, on discarded starts": dollars(summary.discarded_cost) if summary.discarded_cost else "",
        "Cost an attempt": dollars(summary.cost / ended) if summary.cost and ended else "",
        "Steps an attempt": f"{summary.steps / ended:.1f}" if ended else "",
        "Input tokens": f"{usage.input_tokens:,}",
        "Read from the cache": _percent(summary.cache_share),
        "Output tokens": f"{usage.output_tokens:,}",
    }


def _unless_none(count: int) -> str:
    return f"{count:,}" if count else ""


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.2f}" if cost >= 0.1 else f"${cost:.4f}"


def verdict(comparison: Comparison) -> str:
    pair = f"{comparison.other} against {comparison.baseline}"
    if comparison.difference is None:
        return f"{pair}: no instance has a verdict in both."
    return (
        f"{pair}, on the {comparison.shared:,} instances that both have a verdict on: "
        f"{comparison.difference * 100:+.1f} points, better on {len(comparison.better):,} and worse on "
        f"{len(comparison.worse):,} (sign test, p = {comparison.p_value:.2g})."
    )


def to_html(runs: Sequence[Run], comparisons: Sequence[Comparison]) -> str:
    from jinja2 import Environment, StrictUndefined

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    differing = {name for comparison in comparisons for name in (*comparison.better, *comparison.worse)}
    names = {name for run in runs for name in run.instances}
    return template.render(
        runs=runs,
        table=table([run.summary for run in runs]),
        verdicts=[verdict(comparison) for comparison in comparisons],
        statuses=list(dict.fromkeys(status for run in runs for status in run.summary.statuses)),
        plots=_plots(runs),
        names=sorted(names, key=lambda name: (name not in differing, name)),
        differing=differing,
        score=score,
        dollars=dollars,
    )


def _plots(runs: Sequence[Run]) -> list[Plot]:
    plots = []
    if (most := max(len(run.summary.pass_at) for run in runs)) > 1:
        lines = [[((k - 1) / (most - 1), rate) for k, rate in run.summary.pass_at.items()] for run in runs]
        plots.append(Plot("pass@k", ("k = 1", str(most)), lines))
    plots += _within(runs, "so many steps", lambda outcome: outcome.steps, "{:,.0f}".format)
    return plots + _within(runs, "a cost", lambda outcome: outcome.cost or 0.0, dollars)


def _within(
    runs: Sequence[Run], what: str, measure: Callable[[Outcome], float], label: Callable[[float], str]
) -> list[Plot]:
    """The share of attempts that got there within each budget: what a lower limit would have given."""
    has_verdicts = all(run.summary.judged for run in runs)
    groups = [
        [
            one
            for attempts in run.instances.values()
            for one in attempts
            if one.finished and (one.passed is not None or not has_verdicts)
        ]
        for run in runs
    ]
    if not (top := max((measure(one) for group in groups for one in group), default=0)):
        return []
    lines = []
    for group in groups:
        spent = sorted(measure(one) for one in group if (one.passed if has_verdicts else one.status == "Submitted"))
        line = [(0.0, 0.0)]
        for place in [*range(0, len(spent), len(spent) // _MOST_POINTS + 1), len(spent) - 1] if spent else ():
            line += [(spent[place] / top, line[-1][1]), (spent[place] / top, (place + 1) / len(group))]
        lines.append([*line, (1.0, line[-1][1])])
    return [Plot(f"{'Passed' if has_verdicts else 'Submitted'} within {what}", ("0", label(top)), lines)]
