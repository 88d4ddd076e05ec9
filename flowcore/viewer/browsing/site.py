"""The pages of a journal. This knows nothing of HTTP: each page is a function of its address's query."""

from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias

from flowcore.core import JournalError
from flowcore.journal import Journal, Recording, RunSummary
from flowcore.viewer.browsing.lists import FILTERS, filters_of, line_of, with_forks_beside
from flowcore.viewer.browsing.progress import progress_of, replies_so_far
from flowcore.viewer.browsing.turns import turn_of
from flowcore.viewer.forking import ForkCommand
from flowcore.viewer.page import Page

Query: TypeAlias = Mapping[str, str]

RUNS_A_PAGE, TURNS_A_PAGE, WAITING_A_PAGE, FORKS_NAMED = 50, 30, 20, 3


class View(NamedTuple):
    """A page that has yet to be drawn. It need not be, for a reader who has this `version` of it."""

    version: str
    draw: Callable[[], str]


class Site:
    """`fork_of` gives the command that forks a run, and `token_of` the token of a run's pause."""

    def __init__(
        self,
        journal: Journal,
        fork_of: Callable[[Recording], ForkCommand],
        token_of: Callable[[Recording], str | None] = lambda _: None,
    ) -> None:
        self._journal, self._fork_of, self._token_of = journal, fork_of, token_of

    def runs(self, query: Query) -> View:
        shown = {"filters": {name: query.get(name, "") for name in FILTERS}, "problem": None}
        try:
            filters = filters_of(query)
            runs, paging = self._paged(query, RUNS_A_PAGE, **filters)
        except JournalError as error:  # The form stays, so that the filter can be put right.
            problem = {"problem": str(error), "list": []}
            return self._view([], lambda page: page.html("runs", "Runs", **shown | problem), is_live=False)
        find = self._journal.summary if filters.keys() <= {"forked_from"} else lambda _: None
        lines = list(with_forks_beside(runs[::-1], find))
        return self._view(lines, lambda page: page.html("runs", "Runs", list=lines, **shown, **paging))

    def run(self, query: Query) -> View:
        runs = [self._summary(run_id) for run_id in (query.get("id", ""), *filter(None, [query.get("other")]))]
        forks = [[fork.id for fork in self._journal.runs(forked_from=run.id, last=FORKS_NAMED)] for run in runs]

        def draw(page: Page) -> str:
            for run, its_forks in zip(runs, forks, strict=True):
                recording = self._journal.recording(run.id)
                more: dict[str, Any] = {"forks": its_forks[::-1], "note": run.note}
                more["writing"] = replies_so_far(self._journal, run, recording)
                page.add_run(recording, *self._ways_to_answer(run, recording), **more)
            return page.of_runs()

        return self._view([self._progress(runs), forks], draw, is_live=any(run.status != "done" for run in runs))

    def thread(self, query: Query) -> View:
        name = query.get("name", "")
        turns, paging = self._paged(query, TURNS_A_PAGE, thread=name)
        before = self._journal.runs(thread=name, older_than=turns[0].id, last=1) if paging["older"] else []
        self._check_thread(name, turns)
        return self._view(self._progress(turns), lambda page: self._thread(page, name, turns, before, paging))

    def thread_file(self, name: str) -> str:
        """A whole thread, with each turn's run, as a page that needs no server."""
        turns = self._journal.runs(thread=name)
        self._check_thread(name, turns)
        return self._thread(Page(), name, turns, [], {}, with_runs=True)

    def waiting(self, query: Query) -> View:
        runs, paging = self._paged(query, WAITING_A_PAGE, waiting=True)

        def line(page: Page, run: RunSummary) -> dict[str, Any]:
            try:
                recording = self._journal.recording(run.id)
            except JournalError as error:  # One damaged run must not hide the others.
                return line_of(run) | {"asks": [], "note": str(error)}
            return line_of(run) | {"asks": page.asks(recording, *self._ways_to_answer(run, recording))}

        def draw(page: Page) -> str:
            return page.html("waiting", "Waiting", list=[line(page, run) for run in reversed(runs)], **paging)

        return self._view(self._progress(runs), draw)

    def problem(self, text: str) -> str:
        return self._view([], lambda page: page.html("problem", "Nothing to show", problem=text), is_live=False).draw()

    def _thread(
        self,
        page: Page,
        name: str,
        turns: Sequence[RunSummary],
        before: Sequence[RunSummary],
        paging: Mapping[str, Any],
        with_runs: bool = False,
    ) -> str:
        earlier, lines = self._journal.recording(before[0].id) if before else None, []
        for turn in turns:
            recording = self._journal.recording(turn.id)
            ways = self._ways_to_answer(turn, recording)
            open_now = {"asks": page.asks(recording, *ways), "writing": replies_so_far(self._journal, turn, recording)}
            lines.append(line_of(turn) | turn_of(recording, earlier, page.pool) | open_now)
            if with_runs:
                page.add_run(recording, *ways)
            earlier = recording
        return page.html("thread", f"Thread {name}", thread={"name": name, "turns": lines}, **paging)

    def _check_thread(self, name: str, turns: Sequence[RunSummary]) -> None:
        if not turns:
            journal = self._journal.database.name
            raise JournalError(f"There is no thread {name!r} in {journal}. flowcore runs shows each run's thread.")

    def _summary(self, run_id: str) -> RunSummary:
        if (run := self._journal.summary(run_id)) is None:
            raise JournalError(f"There is no run {run_id!r} in {self._journal.database.name}. Was it deleted?")
        return run

    def _ways_to_answer(self, run: RunSummary, recording: Recording) -> tuple[ForkCommand, str | None]:
        """Only a run that a worker will take can be answered with a token. The others need a command."""
        return self._fork_of(recording), self._token_of(recording) if run.queue is not None else None

    def _paged(self, query: Query, size: int, **filters: Any) -> tuple[list[RunSummary], dict[str, Any]]:
        """A page of runs, oldest first, and where it and the next one begin."""
        older_than = query.get("older_than") or None
        runs = self._journal.runs(**filters, older_than=older_than, last=size + 1)
        return runs[-size:], {"olderThan": older_than, "older": runs[1].id if len(runs) > size else None}

    def _progress(self, runs: Sequence[RunSummary]) -> list[Any]:
        return [progress_of(self._journal, run) for run in runs]

    def _view(self, shown: object, draw: Callable[[Page], str], is_live: bool = True) -> View:
        version = sha256(ascii(shown).encode()).hexdigest()[:24]
        served = {"journal": self._journal.database.name, "version": version, "isLive": is_live}
        return View(version, lambda: draw(Page(served)))
