"""A run of 20,000 effects and one with a 5 MB reply, on a Temporal server with its usual limits.

    python -m benchmarks.chaos_sizes

Both must end with the right state and replay, and no history may come near what Temporal allows.
"""

import argparse
import asyncio
import base64
import random
from collections import Counter
from typing import Annotated

import attrs
from temporalio.client import Client

from flowcore import Handlers, Patch, Request, append, each, loop, node, replay
from flowcore.runtime.temporal import Temporal
from tests.temporal import running_server

WIDTH = 50
MOST_EVENTS, MOST_BYTES, LARGEST_PAYLOAD = 51_200, 50 << 20, 2 << 20


@attrs.frozen
class Tally:
    size: int
    squares: Annotated[tuple[int, ...], append] = ()
    text: str = ""


@attrs.frozen
class Square(Request[int]):
    """Unsafe, so that it must be made exactly once."""

    n: int


@attrs.frozen
class Noise(Request[str]):
    size: int


def square(s, n):
    return Patch(squares=((yield from Square(n)),))


@node
def fetch(s: Tally):
    return Patch(text=(yield from Noise(s.size)))


def noise(request):
    return base64.b64encode(random.Random(0).randbytes(request.size * 3 // 4)).decode()


many = loop(
    each(lambda s: range(len(s.squares), min(s.size, len(s.squares) + WIDTH)), square),
    until=lambda s: len(s.squares) == s.size,
)


async def check(client, flow, state, handlers, expected):
    temporal = Temporal(client)
    async with temporal.worker(flow, handlers):
        done = await temporal.arun(flow, state)
    assert done.state == replay(flow, done.recording).state == expected
    histories, execution = [], None
    while execution != "":
        events = (await client.get_workflow_handle(done.id, run_id=execution).fetch_history()).events
        histories.append([event.ByteSize() for event in events])
        execution = events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    events, size, largest = (max(map(measure, histories)) for measure in (len, sum, max))
    assert events < MOST_EVENTS / 2 and size < MOST_BYTES / 2 and largest < LARGEST_PAYLOAD / 2
    return (
        f"{len(histories)} histories, of at most {events:,} events and {size:,} bytes; largest event {largest:,} bytes"
    )


async def main(address, effects, size):
    client, made = await Client.connect(address), Counter()
    handlers = Handlers().on(Square, lambda request: made.update([request.n]) or request.n**2, inline=True)
    expected = Tally(size, text=noise(Noise(size)))
    print(
        f"{size:,} bytes:", await check(client, fetch, Tally(size), Handlers().on(Noise, noise), expected), flush=True
    )
    expected = Tally(effects, tuple(n * n for n in range(effects)))
    print(f"{effects:,} effects:", await check(client, many, Tally(effects), handlers, expected))
    assert made == Counter(range(effects))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--effects", type=int, default=20_000)
    parser.add_argument("--bytes", type=int, default=5_000_000)
    args = parser.parse_args()
    with running_server() as server:
        asyncio.run(main(server.address, args.effects, args.bytes))
