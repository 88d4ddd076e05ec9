"""An evaluation's results as a page with no script, which links to each run in the viewer, beside its baseline."""

from collections.abc import Iterator
from hashlib import blake2b
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

import attrs

from flowcore.journal import Recording
from flowcore.testing.evaluation.cases import RECORDED
from flowcore.testing.evaluation.results import Results, baselines
from flowcore.testing.evaluation.tables import Row, Table, every_trial, headline, tables
from flowcore.testing.evaluation.trials import Trial
from flowcore.viewer import ForkCommand, as_html
from flowcore.viewer.wording import visible

PAIRS = "pairs"  # This is the folder of the viewer's pages, beside the report's.


def pages(results: Results, journal: Path) -> Iterator[tuple[str, str]]:
    """The path and the text of the report's page, and of each that it links to. `journal` may have the new runs."""
    shown = [*tables(results), every_trial(results)]
    linked = {_path(row.trial): row.trial for table in shown for row in table.rows if row.trial and row.trial.recording}
    beside = baselines(results)
    for path, trial in linked.items():
        sides = [trial] if beside[trial.case] is trial else [beside[trial.case], trial]
        runs = [(side.recording, side.variant != RECORDED and journal.exists()) for side in sides if side.recording]
        forks = [_fork(recording, journal if is_kept else None) for recording, is_kept in runs]
        yield path, as_html(*(recording for recording, _ in runs), forks=forks)
    template = Template((files(__package__) / "page.html").read_text(encoding="utf-8"))
    yield (
        "report.html",
        template.substitute(
            headline=_text(headline(results)),
            notes="".join(f"<p class=note>{_text(note)}</p>" for note in results.notes),
            tables="\n".join(map(_table, shown)),
        ),
    )


def _fork(recording: Recording, journal: Path | None) -> ForkCommand:
    command = ForkCommand.of(recording)
    return attrs.evolve(command, options={**command.options, "journal": str(journal)}) if journal else command


def _path(trial: Trial) -> str:
    """The names of cases and variants are any text, and so are no names for files."""
    name = blake2b(ascii((trial.variant, trial.case, trial.repeat)).encode(), digest_size=8).hexdigest()
    return f"{PAIRS}/pair-{name}.html"


def _table(table: Table) -> str:
    header = "".join(f"<th>{_text(cell)}</th>" for cell in table.header)
    rows = "\n".join(_row(row, table.header[-1] in ("input", "why")) for row in table.rows)
    return f"<h2>{_text(table.title)}</h2><div><table><thead><tr>{header}</thead><tbody>\n{rows}</tbody></table></div>"


def _row(row: Row, ends_in_prose: bool) -> str:
    cells = [_text(cell) for cell in row.cells]
    if row.trial and row.trial.recording:
        cells[0] = f'<a href="{_path(row.trial)}">{cells[0]}</a>'
    *short, last = cells
    line = "".join(f"<td>{cell}</td>" for cell in short) + f"<td{' class=prose' * ends_in_prose}>{last}</td>"
    return f'<tr class="{row.tone}">{line}</tr>'


def _text(text: str) -> str:
    return escape(visible(text))
