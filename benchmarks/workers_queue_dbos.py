"""DBOS's side of `workers_queue`: `work URL LEDGER POLL`, or `send URL`. That file describes both."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from dbos import DBOS, DBOSClient

SENDERS = 8


@DBOS.step()
def note(sent):
    with open(sys.argv[3], "a") as ledger:
        print(time.time() - sent, file=ledger)


@DBOS.workflow(name="job")
def job(sent):
    note(sent)


def work(url, _, poll):
    DBOS(config={"name": "queue", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()
    DBOS.register_queue("jobs", polling_interval_sec=float(poll))
    print(version("dbos"), flush=True)
    sys.stdin.read()
    DBOS.destroy()


def send(url):
    client = DBOSClient(system_database_url=url, system_database_pool_size=SENDERS)

    def start(_):
        client.enqueue({"workflow_name": "job", "queue_name": "jobs"}, time.time())

    with ThreadPoolExecutor(SENDERS) as senders:
        for line in sys.stdin:
            start(0) if int(line) == 1 else list(senders.map(start, range(int(line))))


if __name__ == "__main__":
    {"work": work, "send": send}[sys.argv[1]](*sys.argv[2:])
