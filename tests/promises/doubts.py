"""Runs whose unsafe effects were left unsettled by a release. Those of a released format are never written again.

python -m tests.promises.doubts NEW_FOLDER
"""

import sys
from contextlib import suppress
from http.client import IncompleteRead
from pathlib import Path

from flowcore import EffectError, Handlers, Journal, Patch, node, race, run
from flowcore.effects import Chat, Sleep
from flowcore.testing import fake
from tests.promises.built_ins import SHOP, Talk, answer, handlers, says
from tests.promises.stored import Decimal, Order, Pay


def backup():
    yield from Sleep(0.05)
    return (yield from Pay(Decimal(2)))


pay = node(lambda s: Patch(Order, notes=((yield from Pay(Decimal(1))),)), name="pay")
hedge = node(lambda s: Patch(Order, notes=((yield from race(Pay(Decimal(1)), backup())),)), name="hedge")
FORGETFUL = SHOP.recover(lambda s, error: Patch(Talk))


def until_the_result(request):
    if request.messages[-1].role == "tool":
        raise EffectError("The model is down.")
    return answer(request)


def write(folder):
    with Journal(folder / "doubts.db") as journal:
        run(pay, Order(), fake(Pay, IncompleteRead(b"rec", 4)), journal=journal, run_id="cut off", raises=False)
        with suppress(SystemExit):
            run(hedge, Order(), Handlers().on(Pay, sys.exit, inline=True), journal=journal, run_id="race")
        down = handlers() | fake(Chat, until_the_result)
        run(FORGETFUL, says("purge"), down, journal=journal, run_id="recovered", thread="recovered")
    (folder / "doubts.db-owners").unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
