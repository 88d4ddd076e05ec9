"""`evaluate`, and the report that it gives."""

import json
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from flowcore.core import FlowError, Handlers, JournalError, Limits, Node, Prices, Request
from flowcore.core.flow import check_node
from flowcore.core.values import brief
from flowcore.runtime.options import NO_HANDLERS
from flowcore.runtime.tasks import on_a_loop
from flowcore.testing.evaluation.cases import cases_of, check_inputs, variants_of
from flowcore.testing.evaluation.comparing import summaries
from flowcore.testing.evaluation.folder import JOURNAL, Folder
from flowcore.testing.evaluation.page import PAIRS, pages
from flowcore.testing.evaluation.results import Results
from flowcore.testing.evaluation.running import Runner
from flowcore.testing.evaluation.scoring import Score, scores_of
from flowcore.testing.evaluation.tables import as_text
from flowcore.testing.progress import Progress


class Evaluation(Results):
    """What `evaluate` found. Printed, it is a table."""

    def __repr__(self) -> str:
        return as_text(self)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write `report.json`, `report.html` and the viewer's pages that it links to, and give the page's path."""
        root = Path(folder).expanduser()
        try:
            (root / PAIRS).mkdir(parents=True, exist_ok=True)
            for stale in (root / PAIRS).glob("pair-*.html"):
                stale.unlink()
            (root / "report.json").write_text(json.dumps(self.as_json(), indent=1), encoding="utf-8")
            for path, text in pages(self, root / JOURNAL):
                (root / path).write_text(text, encoding="utf-8")
        except OSError as error:
            raise JournalError(f"{root} cannot be written: {error.strerror}. Name another folder.") from None
        return root / "report.html"


def evaluate(
    flow: Node[Any, Any],
    cases: Iterable[Any] | Mapping[str, Any],
    variants: Mapping[str, Handlers[Any] | tuple[Node[Any, Any], Handlers[Any]]],
    scores: Mapping[str, Score] | None = None,
    *,
    live: Collection[type] = (),
    repeats: int = 1,
    stand_ins: Handlers[Any] = NO_HANDLERS,
    judge_with: Handlers[Any] | None = None,
    dry_run: bool = False,
    out: str | PathLike[str] | None = None,
    concurrency: int = 8,
    limits: Limits | None = None,
    prices: Prices | None = None,
    state_type: type | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Evaluation:
    """Run each of `variants` on each of `cases`, score the runs, and compare them with the baseline.

    A case is a recording or an input state. A recording is forked, so only the requests that changed go live, and those
    of the kinds in `live`. A variant is handlers, or `(flow, handlers)`. The baseline is the recordings if every case
    is one, and otherwise the first variant.

    A score is a function of the `Run` and the original recording, or None. It gives a number or a bool, of which more
    is better, or an effect of one. `judge_with` performs those effects, or else the first variant does.

    No unsafe request or question reaches a variant's handlers. It gets its recorded outcome, or else that of
    `stand_ins`. A `dry_run` calls nothing, and counts the cases that are affected. The folder `out` gets the report,
    and lets an interrupted evaluation go on. `progress` is called with how many cases are finished, and of how many.
    """
    began, flow = time.monotonic(), check_node(flow, "evaluate")
    live = (live,) if isinstance(live, type) else tuple(live)
    _check(live, {"repeats": repeats, "concurrency": concurrency}, {"stand_ins": stand_ins, "judge_with": judge_with})
    checked, checked_cases = variants_of(flow, variants), cases_of(flow, cases)
    check_inputs(checked, checked_cases)
    named_scores = {} if scores is None else scores_of(scores)
    folder = None if out is None or dry_run else Folder(out)
    runner = Runner(
        flow=flow,
        cases=checked_cases,
        variants=checked,
        scores=named_scores,
        live=live,
        repeats=repeats,
        stand_ins=stand_ins or NO_HANDLERS,
        judge=judge_with or checked[0].handlers,
        dry_run=dry_run,
        limits=limits,
        prices=prices,
        state_type=state_type,
        folder=folder,
    )
    try:
        with Progress("Evaluated", "cases") as shown:
            trials = on_a_loop(partial(runner.run, concurrency, progress or shown))
    except KeyboardInterrupt as interrupt:
        if folder:
            interrupt.add_note(f"The finished runs are in {folder.path}. Start the evaluation again to go on.")
        raise
    finally:
        if folder:
            folder.journal.close()
    found = summaries(trials, [] if dry_run else list(runner.scores), runner.baseline)
    inputs = {case.name: case.summary for case in runner.cases}
    report = Evaluation(runner.baseline, found, inputs, trials, dry_run, runner.taken_up, time.monotonic() - began)
    if folder:
        report.save(folder.path)
        folder.finish()
    return report


def _check(live: Iterable[Any], counts: Mapping[str, Any], handlers: Mapping[str, Any]) -> None:
    for kind in live:
        if not (isinstance(kind, type) and issubclass(kind, Request)):
            raise FlowError(f"live takes classes of request, as in live=(Chat,), not {brief(kind)}.")
    for name, number in counts.items():
        if type(number) is not int or number < 1:
            raise FlowError(f"{name} takes a whole number of at least 1, not {brief(number)}.")
    for name, given in handlers.items():
        if not isinstance(given, Handlers | None):
            raise FlowError(f"{name} takes Handlers, joined with `|`, not {brief(given)}.")
