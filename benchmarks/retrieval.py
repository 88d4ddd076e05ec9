"""Search quality on SciFact and XQuAD, and queries a second beside bm25s. Exits 1 if a target is missed."""

import argparse
import json
import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import attrs

from flowcore.effects import Hit
from flowcore.handlers import Index

NDCG_TARGET = 0.68
RECALL_TARGET = 0.97
HYBRID_GAIN_TARGET = 0.02

Ranker = Callable[[str, int], Sequence[str]]


@attrs.frozen
class Dataset:
    passages: list[Hit]
    questions: list[tuple[str, set[str]]]  # each with the ids of its relevant passages


def load(folder: Path) -> Dataset:
    """A data set in BEIR's layout."""

    def lines(name: str) -> list[str]:
        return (folder / name).read_text(encoding="utf-8").strip().split("\n")

    relevant = defaultdict(set)
    for query, passage, grade in (line.split("\t") for line in lines("qrels.tsv")[1:]):
        if int(grade) > 0:
            relevant[query].add(passage)
    corpus, queries = (map(json.loads, lines(name)) for name in ("corpus.jsonl", "queries.jsonl"))
    return Dataset(
        [Hit(row["_id"], row["text"], title=row.get("title", "")) for row in corpus],
        [(row["text"], relevant[row["_id"]]) for row in queries if row["_id"] in relevant],
    )


def ndcg(ranked: Sequence[str], relevant: set[str], k: int) -> float:
    def gain(ranks: Iterable[int]) -> float:
        return sum(1 / math.log2(rank + 2) for rank in ranks)

    return gain(rank for rank, id in enumerate(ranked) if id in relevant) / gain(range(min(k, len(relevant))))


def recall(ranked: Sequence[str], relevant: set[str], k: int) -> float:
    return len(relevant.intersection(ranked)) / len(relevant)


def measure(name: str, rank: Ranker, data: Dataset, metric: Callable[..., float], k: int) -> float:
    """Ask one query at a time, on one thread."""
    started = time.perf_counter()
    rankings = [rank(query, k) for query, _ in data.questions]
    rate = len(rankings) / (time.perf_counter() - started)
    score = fmean(metric(ranked, relevant, k) for ranked, (_, relevant) in zip(rankings, data.questions, strict=True))
    print(f"{name:26} {metric.__name__}@{k} {score:.3f} {rate:8.0f} queries/s", flush=True)
    return score


def flowcore(data: Dataset, path: Path, embed: str | None = None) -> Ranker:
    index = Index.open(path, embed)
    index.add(data.passages)
    return lambda query, k: [hit.id for hit in index.search(query, k)]


def peer(data: Dataset) -> Ranker:
    """bm25s as its README sets it up for English: stop words and a Snowball stemmer."""
    import bm25s
    import Stemmer

    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    model = bm25s.BM25()
    model.index(bm25s.tokenize([f"{hit.title} {hit.text}" for hit in data.passages], **options), show_progress=False)

    def rank(query: str, k: int) -> list[str]:
        found, _ = model.retrieve(bm25s.tokenize(query, return_ids=False, **options), k=k, show_progress=False)
        return [data.passages[at].id for at in found[0]]

    return rank


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds scifact and xquad-*")
    parser.add_argument("--no-hybrid", action="store_true", help="leave out the minutes of embedding")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the indexes, and so the vectors, here")
    options = parser.parse_args()
    languages = sorted(options.data.glob("xquad-*"))
    if not (languages and (options.data / "scifact").is_dir()):
        parser.error(f"{options.data} does not hold the folders scifact and xquad-*")

    missed = []
    with nullcontext(options.keep) if options.keep else TemporaryDirectory() as scratch:
        for folder in languages:
            data = load(folder)
            if measure(folder.name, flowcore(data, Path(scratch, folder.name)), data, recall, 5) < RECALL_TARGET:
                missed.append(f"{folder.name}: recall@5 is under {RECALL_TARGET}")
        data, path = load(options.data / "scifact"), Path(scratch, "scifact")
        lexical = measure("scifact", flowcore(data, path), data, ndcg, 10)
        if lexical < NDCG_TARGET:
            missed.append(f"scifact: nDCG@10 is under {NDCG_TARGET}")
        measure("scifact, bm25s", peer(data), data, ndcg, 10)
        if not options.no_hybrid:
            hybrid = measure("scifact, hybrid", flowcore(data, path, "local"), data, ndcg, 10)
            if hybrid < lexical + HYBRID_GAIN_TARGET:
                missed.append(f"scifact: hybrid search gains less than {HYBRID_GAIN_TARGET}")
    for target in missed:
        print(f"MISSED {target}", file=sys.stderr)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
