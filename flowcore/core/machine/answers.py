"""A person's answers to what a run waits for."""

from collections.abc import Container, Mapping
from functools import partial
from typing import Any

from flowcore.core.builtins import AskHuman, RunAgain
from flowcore.core.errors import AnswerError, did_you_mean
from flowcore.core.machine.job import Job
from flowcore.core.machine.scheduler import ANSWERED, Scheduler


def check_answers(scheduler: Scheduler, answers: Mapping[str, Any], settled: Container[str] = ()) -> dict[Job, Any]:
    """Each answer with its job. They are by id or by a question's key. `settled` has what was answered before."""
    parked, checked = scheduler.jobs.parked, {}
    keyed: dict[str | None, list[Job]] = {}
    for waiting in parked.values():
        if isinstance(waiting.request, AskHuman):
            keyed.setdefault(waiting.request.key, []).append(waiting)
    for name, value in answers.items():
        job = parked.get(name) or (keyed[name][0] if len(keyed.get(name, ())) == 1 else None)
        if job is None:
            why = "has been answered already" if name in settled else "is not the id of anything pending"
            raise AnswerError(f"{name!r} {why}. {did_you_mean(str(name), parked)} Nothing was changed.")
        if job in checked:
            raise AnswerError(f"{job.waits_as.id!r} was answered both by its id and by its key. Give one answer.")
        again = isinstance(value, RunAgain) or value is RunAgain
        if again and job.waits_as.kind == "question":
            raise AnswerError(f"{name!r} is a question, so it takes an answer. RunAgain() is for unsafe effects.")
        checked[job] = RunAgain() if again else job.accept(value)
    return checked


def give_answers(scheduler: Scheduler, answers: Mapping[str, Any], settled: Container[str] = ()) -> None:
    """Take all of `answers`, or else none."""
    for job, value in check_answers(scheduler, answers, settled).items():
        scheduler.schedule(ANSWERED, 0, partial(scheduler.answer, job, value))
