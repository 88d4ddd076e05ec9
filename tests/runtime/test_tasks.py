import asyncio
import sys
from types import ModuleType

from flowcore.runtime.tasks import Alarm


def test_an_alarm_rings_while_another_thread_is_half_way_through_importing_trio(monkeypatch):
    async def wait():
        monkeypatch.setitem(sys.modules, "trio", ModuleType("trio"))
        alarm = Alarm()
        asyncio.get_running_loop().call_soon(alarm.ring)
        await alarm.wait(60)
        return "rang"

    assert asyncio.run(wait()) == "rang"
