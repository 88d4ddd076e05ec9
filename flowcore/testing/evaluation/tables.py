"""An evaluation's results as tables of text, for a terminal and for the page alike."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
from rich.cells import cell_len

from flowcore.testing.evaluation.cases import RECORDED
from flowcore.testing.evaluation.comparing import Measure, Summary
from flowcore.testing.evaluation.results import Results, baselines
from flowcore.testing.evaluation.trials import Spending, Trial
from flowcore.viewer.wording import counted, visible

_WORST = 5  # So many cases are listed for each score of each variant, and for each way of not being scored.
_FEWEST_TO_TELL = 6  # By chance alone, five cases all move the same way more than one time in twenty.


class Row(NamedTuple):
    """`trial` is the run that the row is about, and `tone` says whether the news is good or bad."""

    cells: Sequence[str]
    trial: Trial | None = None
    tone: str = ""


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Row]


def headline(results: Results) -> str:
    cases = counted(len(results.cases), "case")
    if results.dry_run:
        return f"A dry run on {cases}. Nothing was called or scored."
    return f"{cases} in {results.seconds:.1f} s. The baseline is {results.baseline!r}."


def tables(results: Results) -> list[Table]:
    """Those that have any rows."""
    found = [_scores(results), _runs(results), _worst(results), _unscored(results)]
    return [table for table in map(_without_empty_columns, found) if table.rows]


def every_trial(results: Results) -> Table:
    scores = list(results.variants[results.baseline].scores)
    rows, beside = [], baselines(results)
    for trial in results.trials:
        if trial.variant != results.baseline or len(results.variants) == 1 or trial.repeat:
            before = beside[trial.case].scores
            shown = [_from_to(before.get(name), trial.scores.get(name)) for name in scores]
            variant = trial.variant + (f" (repeat {trial.repeat + 1})" if trial.repeat else "")
            status = _words(trial.status) if trial.affected or trial.problem else "unaffected"
            cells = [trial.case, variant, status, *shown, results.cases[trial.case]]
            rows.append(Row(cells, trial, "bad" if trial.problem else ""))
    return Table("Every run", ["case", "variant", "status", *scores, "input"], rows)


def as_text(results: Results) -> str:
    parts = [visible(headline(results))]
    for table in tables(results):
        lines = [[visible(cell) for cell in cells] for cells in (table.header, *(row.cells for row in table.rows))]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        padded = ([cell + " " * (w - cell_len(cell)) for cell, w in zip(line, widths, strict=True)] for line in lines)
        parts.append("\n".join([table.title, *(f"  {'  '.join(line)}".rstrip() for line in padded)]))
    return "\n\n".join([*parts, *map(visible, results.notes)])


def _scores(results: Results) -> Table:
    header = ["score", "variant", "mean", "cases", "spread", "difference", "95% interval", "better", "worse", "verdict"]
    rows = []
    for score in results.variants[results.baseline].scores:
        for name, summary in results.variants.items():
            one = summary.scores[score]
            cells = [score, name, _number(one.mean) or "-", f"{one.cases:,}", _number(one.spread)]
            bounds = " to ".join(_number(bound, "+") for bound in one.interval or ())
            verdict = _verdict(one)
            compared = [_number(one.difference, "+"), bounds, f"{one.better:,}", f"{len(one.worse):,}", verdict]
            tone = {"better": "good", "worse": "bad"}.get(verdict, "")
            rows.append(Row([*cells, *(compared if one.pairs else [""] * len(compared))], tone=tone))
    return Table("Scores", header, rows)


def _verdict(measure: Measure) -> str:
    differing, (low, high) = measure.better + len(measure.worse), measure.interval or (0, 0)
    if differing < _FEWEST_TO_TELL or low <= 0 <= high:
        return "unclear" if differing else "same"
    return "better" if low > 0 else "worse"


def _runs(results: Results) -> Table:
    header = ["variant", "affected", "failed", "need a stand-in", "a whole run takes", "paid now", "paid for judging"]
    rows = [Row(_run_cells(name, summary, results)) for name, summary in results.variants.items()]
    return Table("Runs", header, [row for row in rows if not (results.dry_run and row.cells[0] == RECORDED)])


def _run_cells(name: str, summary: Summary, results: Results) -> list[str]:
    affected = f"{summary.affected:,}" if name != RECORDED and (results.dry_run or results.baseline == RECORDED) else ""
    cells = [name, affected, *(f"{number:,}" if number else "" for number in (summary.failed, summary.need_stand_in))]
    if results.dry_run:
        return [*cells, "", "", ""]
    run = summary.per_run
    whole = f"{_amounts(run)}, {run.seconds:.3g} s" if run and run.seconds >= 0.01 else _amounts(run) if run else "-"
    paid = "" if name == RECORDED else _amounts(summary.paid)
    return [*cells, whole, paid, _amounts(summary.judging) if summary.judging.calls else ""]


def _amounts(spent: Spending) -> str:
    calls = f"{spent.calls:,.1f}".removesuffix(".0")
    parts = [f"{calls} call{'' if calls == '1' else 's'}", spent.tokens and f"{spent.tokens:,.0f} tokens"]
    return ", ".join(part for part in (*parts, spent.dollars and _dollars(spent.dollars)) if part)


def _dollars(amount: float) -> str:
    """To the cent, or else to two figures."""
    return f"${amount:,.{max(2, 1 - math.floor(math.log10(abs(amount))))}f}"


def _worst(results: Results) -> Table:
    return Table("Cases that got worst", ["case", "variant", "score", "was", "now", "input"], [*_worst_rows(results)])


def _worst_rows(results: Results) -> Iterator[Row]:
    for name, summary in results.variants.items():
        for score, measure in summary.scores.items():
            for case, was, now in map(attrs.astuple, measure.worse[:_WORST]):
                repeats = [trial for trial in results.trials if (trial.variant, trial.case) == (name, case)]
                lowest = min(repeats, key=lambda trial: trial.scores.get(score) or 0)
                yield Row([case, name, score, _number(was), _number(now), results.cases[case]], lowest)


def _unscored(results: Results) -> Table:
    groups: dict[tuple[str, str], dict[str, Trial]] = {}
    for trial in results.trials:
        if trial.problem and trial.status != "would_go_live":
            groups.setdefault((trial.variant, trial.status), {}).setdefault(trial.case, trial)
    rows = []
    for (variant, status), cases in groups.items():
        shown = list(cases.values())[:_WORST]
        rows += [Row([trial.case, variant, _words(status), trial.problem[:300]], trial) for trial in shown]
        if more := len(cases) - len(shown):
            rows.append(Row([f"and {more:,} more", variant, _words(status), ""]))
    return Table("Cases that could not be scored", ["case", "variant", "status", "why"], rows)


def _without_empty_columns(table: Table) -> Table:
    kept = [column for column in range(len(table.header)) if any(row.cells[column] for row in table.rows)]
    rows = [row._replace(cells=[row.cells[column] for column in kept]) for row in table.rows]
    return Table(table.title, [table.header[column] for column in kept], rows)


def _words(status: str) -> str:
    return "needs a stand-in" if status == "needs_stand_in" else status.replace("_", " ")


def _from_to(was: float | None, now: float | None) -> str:
    return " → ".join(dict.fromkeys(map(_value, (was, now))))


def _value(score: float | None) -> str:
    return ("fail", "pass")[score] if isinstance(score, bool) else _number(score) or "-"


def _number(value: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    return f"{value:{sign}.2g}" if 0 < abs(value) < 0.001 else f"{value:{sign},.{3 if abs(value) < 100 else 1}f}"
