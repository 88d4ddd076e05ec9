"""Put XQuAD's questions to `flowcore ask`, and replay each run with the model and the index gone.

Each question is a new process, as it is for a user, so its time includes loading the model. An answer is right if it
holds the words of the data set's answer in a row, case, punctuation and articles aside; so a paraphrase counts as
wrong. Exits 1 if a run fails or a replay differs.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any


def rows(path: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").strip().split("\n")]


def write_out(data: Path, folder: Path) -> None:
    """One Markdown file for each Wikipedia article."""
    articles = defaultdict(list)
    for row in rows(data / "corpus.jsonl"):
        articles[row["_id"].rpartition("-")[0]].append(row["text"])
    folder.mkdir()
    for name, paragraphs in articles.items():
        text = "\n\n".join([f"# {name.replace('_', ' ')}", *paragraphs])
        (folder / (re.sub(r"\W+", "_", name) + ".md")).write_text(text, encoding="utf-8")


def holds(text: str, answer: str) -> bool:
    def normal(words: str) -> str:
        kept = (word for word in re.findall(r"\w+", words.casefold()) if word not in ("a", "an", "the"))
        return f" {' '.join(kept)} "

    return normal(answer) in normal(text)


def flowcore(home: Path, *words: str, **variables: str) -> tuple[dict[str, Any], float]:
    """The command's JSON, and the seconds that it took."""
    command, start = [sys.executable, "-m", "flowcore", *words, "--json"], time.perf_counter()
    environment = os.environ | {"FLOWCORE_JOURNAL": "runs.db"} | variables
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"flowcore {' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout), time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --model, go to flowcore ask.")
    parser.add_argument("data", type=Path, help="a folder with XQuAD's corpus.jsonl and queries.jsonl")
    parser.add_argument("--questions", type=int, default=20, help="how many, evenly spaced through the file")
    args, options = parser.parse_known_args()
    every = rows(args.data / "queries.jsonl")
    if not 1 <= args.questions <= len(every):
        parser.error(f"--questions takes a number from 1 to {len(every)}")
    questions = [every[at * len(every) // args.questions] for at in range(args.questions)]

    with TemporaryDirectory() as temporary:
        home = Path(temporary)
        write_out(args.data, home / "articles")
        flowcore(home, "index", "articles")
        asked, right, found = [], 0, 0
        for question in questions:
            run, seconds = flowcore(home, "ask", "articles", question["text"], *options)
            asked.append((run, seconds))
            answer = run["state"]["answer"]
            right += (is_right := holds(answer, question["answer"]))
            found += any(holds(hit["text"], question["answer"]) for hit in run["state"]["hits"])
            print(
                f"{'right' if is_right else 'WRONG'}  {question['text']!r} [{question['answer']}] {answer!r}",
                flush=True,
            )

        shutil.rmtree(home / "articles")
        shutil.rmtree(home / ".flowcore")
        no_model = {"HF_HOME": str(home / "none"), "HF_HUB_CACHE": str(home / "none"), "HF_HUB_OFFLINE": "1"}
        replayed = [flowcore(home, "replay", run["id"], **no_model) for run, _ in asked]

    same = sum(again == run for (run, _), (again, _) in zip(asked, replayed, strict=True))
    words = fmean(len(run["state"]["answer"].split()) for run, _ in asked)
    print(f"\nright: {right}/{len(asked)}, in {words:.0f} words on average; the passages held the answer: {found}")
    print(f"replayed the same, with no model or index: {same}/{len(asked)}")
    print(f"median seconds: {median(s for _, s in asked):.1f} to ask, {median(s for _, s in replayed):.2f} to replay")
    return int(same != len(asked))


if __name__ == "__main__":
    sys.exit(main())
