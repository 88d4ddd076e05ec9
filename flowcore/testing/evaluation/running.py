"""Trying each variant on each case, and scoring the runs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import anyio
import attrs

from flowcore.core import Divergence, EffectError, FlowError, Handlers, Limits, Node, Prices
from flowcore.core.values import canonical, same_data
from flowcore.journal import Recording
from flowcore.runtime import Run, arun, replay
from flowcore.runtime.options import Setup
from flowcore.runtime.states import read_state, recorded_schema
from flowcore.testing.evaluation.cases import RECORDED, Case, Variant
from flowcore.testing.evaluation.folder import Folder
from flowcore.testing.evaluation.forking import forked
from flowcore.testing.evaluation.sandbox import Sandbox
from flowcore.testing.evaluation.scoring import Score, Scored, scoring
from flowcore.testing.evaluation.trials import Spending, Trial, actions_in, calls_in, reused_in, verdict_of


@attrs.define(kw_only=True)
class Runner:
    """The arguments of `evaluate`, checked. `taken_up` counts the runs that came from the folder."""

    flow: Node[Any, Any]
    cases: Sequence[Case]
    variants: Sequence[Variant]
    scores: Mapping[str, Score]
    live: Collection[type]
    repeats: int
    stand_ins: Handlers[Any]
    judge: Handlers[Any]
    dry_run: bool
    limits: Limits | None
    prices: Prices | None
    state_type: type | None
    folder: Folder | None
    taken_up: int = 0

    @property
    def baseline(self) -> str:
        return RECORDED if all(case.original for case in self.cases) else self.variants[0].name

    async def run(self, concurrency: int, progress: Callable[[int, int], object]) -> list[Trial]:
        """The trials, in the order of the cases. The first error stops them all, and is raised as it is."""
        found: dict[str, list[Trial]] = {}
        errors: list[BaseException] = []

        async def work(cases: Iterator[Case]) -> None:
            try:
                for case in cases:
                    found[case.name] = await self._try_case(case)
                    progress(len(found), len(self.cases))
                    await anyio.lowlevel.checkpoint()
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:
                errors.append(error)
                workers.cancel_scope.cancel()

        progress(0, len(self.cases))
        async with anyio.create_task_group() as workers:
            shared = iter(self.cases)
            for _ in range(min(concurrency, len(self.cases))):
                workers.start_soon(work, shared)
        if errors:
            raise errors[0]
        return [trial for case in self.cases for trial in found[case.name]]

    async def _try_case(self, case: Case) -> list[Trial]:
        judged: dict[str, Recording] = {}  # This has how each score was come to for the baseline.
        trials = []
        if case.original and self.baseline == RECORDED:
            trials.append(await self._scored(case, *self._as_recorded(case, case.original), judged))
        for variant in self.variants:
            for repeat in range(1 if self.dry_run else self.repeats):
                trials.append(await self._scored(case, *await self._try_variant(case, variant, repeat), judged))
        return trials

    def _as_recorded(self, case: Case, original: Recording) -> tuple[Trial, Run[Any] | None]:
        whole = Spending.of(calls_in(original), self.prices)
        trial = Trial(RECORDED, case.name, 0, "done", whole=whole, recording=original)
        if original.status == "failed":
            return attrs.evolve(trial, status="failed", problem=verdict_of(original)[1]), None
        if original.status != "done":
            return attrs.evolve(trial, status="unfinished", problem=f"The run is {original.status}."), None
        try:
            schema = recorded_schema(self.flow.compiled, original, self.state_type)
            state = read_state(schema, original.stored.last_state, original.run_id)
        except Divergence as error:
            return attrs.evolve(trial, status="unfinished", problem=str(error)), None
        return trial, Run(original.run_id, "done", state, original.entries)

    async def _try_variant(self, case: Case, variant: Variant, repeat: int) -> tuple[Trial, Run[Any] | None]:
        original, live = case.original, sorted(kind.__qualname__ for kind in self.live)
        run_id = _run_id(case, variant.name, repeat, live)
        state_type = self.state_type if original else type(case.state)
        try:
            run = self._taken_up(variant.flow, run_id, state_type)
            self.taken_up += run is not None
            run = run or await self._run(variant, run_id, case.state, original, self.live, state_type)
        except Divergence as error:  # The recorded input no longer fits the state's class.
            return Trial(variant.name, case.name, repeat, "failed", str(error), affected=True), None
        recording, (status, problem) = run.recording, verdict_of(run.recording)
        paid = Spending.of(calls_in(recording), self.prices)
        whole = paid + Spending.of(reused_in(recording, original) if original else (), self.prices)
        affected = bool(paid.calls) or status == "would_go_live" or not _ends_alike(variant.flow, run, original)
        trial = Trial(variant.name, case.name, repeat, status, problem, affected, {}, paid, whole, recording=recording)
        return trial, run if status == "done" else None

    async def _scored(self, case: Case, trial: Trial, run: Run[Any] | None, judged: dict[str, Recording]) -> Trial:
        """A judge is not asked again what it was asked of the baseline, so an unchanged case differs by nothing."""
        if run is None or self.dry_run:
            return trial
        scores, problem, judging = {}, "", Spending()
        for name, fn in self.scores.items():
            judge = Variant(name, scoring(name, fn, run, case.original), self.judge)
            run_id = _run_id(case, trial.variant, trial.repeat, name)
            result = self._taken_up(judge.flow, run_id, Scored)
            result = result or await self._run(judge, run_id, Scored(), judged.get(name), (), Scored)
            status, why = verdict_of(result.recording)
            if result.error and not isinstance(result.error, EffectError):
                result.error.add_note(f"This is the score {name!r} of {trial.variant!r} on the case {case.name!r}.")
                raise result.error
            if isinstance(result.error, EffectError) and result.error.kind == "missing_handler":
                raise FlowError(f"The score {name!r} needs a handler. Give it one as judge_with=. {result.error}")
            if status == "done":
                scores[name] = result.state.value
                judged.setdefault(name, result.recording)
            else:
                problem = f"The score {name!r} failed. {why}"
            judging += Spending.of(calls_in(result.recording), self.prices)
        return attrs.evolve(trial, scores=scores, problem=problem, judging=judging)

    def _taken_up(self, flow: Node[Any, Any], run_id: str, state_type: type | None) -> Run[Any] | None:
        """The run that an interrupted evaluation made, if it went through and the code still does the same."""
        stored = self.folder and self.folder.find(run_id)
        if stored and verdict_of(stored)[0] == "done":
            with suppress(Divergence):
                return replay(flow, stored, state_type=state_type)
        return None

    async def _run(
        self,
        variant: Variant,
        run_id: str,
        state: Any,
        original: Recording | None,
        live: Collection[type],
        state_type: type | None,
    ) -> Run[Any]:
        sandbox = Sandbox(variant.handlers, self.stand_ins, original, self.dry_run)
        handlers, observers = sandbox.handlers, [sandbox.observe]
        if original is None:
            made = await arun(variant.flow, state, handlers, run_id=run_id, limits=self.limits, raises=False)
        else:
            made = await forked(
                variant.flow, original, run_id, live, Setup(handlers, self.limits, observers, state_type)
            )
        recording = sandbox.labelled(made.recording)
        if self.folder and (recording.stored.effects or state_type is not Scored):
            self.folder.keep(recording)
        run: Run[Any] = Run(made.id, made.status, made.last_state, recording.entries)
        run.error = made.error
        return run


def _run_id(case: Case, *parts: Any) -> str:
    """The same trial has the same id when the evaluation is started again."""
    source = case.original and [case.original.run_id, case.original.started.time]
    return blake2b(ascii(canonical([case.name, case.input, source, *parts])).encode(), digest_size=8).hexdigest()


def _ends_alike(flow: Node[Any, Any], run: Run[Any], original: Recording | None) -> bool:
    """Whether a fork ends as the original did. A field that the state has gained since is no difference."""
    if original is None or actions_in(run.recording) != actions_in(original):
        return False
    if (verdict_of(run.recording)[0] == "done") != (original.status == "done"):
        return False
    schema = flow.compiled.schema(type(run.last_state))
    try:
        was = read_state(schema, original.stored.last_state, original.run_id)
    except Divergence:
        return False
    return same_data(schema.encode(was), schema.encode(run.last_state), original.started.edition)
