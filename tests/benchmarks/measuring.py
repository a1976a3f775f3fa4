"""Timing in alternation, and the printed table."""

import operator
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

import jax
from problems import digits

ROUNDS = 7
# A contender drops out after two rounds once it has used this many seconds.
BUDGET = 2.5
# OpenMP's idle threads spin for 0.2 s by default, and OpenBLAS's for less.
PAUSE = 0.2
# A quicker call is repeated for this many seconds, since the first after a pause finds cold caches.
SHORTEST_TIMING = 0.05


class Contender(NamedTuple):
    """`run` is timed. `read` turns its result into the terms, intercept first."""

    run: Callable
    read: Callable = lambda result: result


class Result(NamedTuple):
    seconds: float
    digits: float | None = None

    def __str__(self):
        time = (
            f"{self.seconds:.2f} s" if self.seconds >= 0.9995 else f"{1000 * self.seconds:.3g} ms"
        )
        return time if self.digits is None else f"{time} ({self.digits:.1f})"


class Row(NamedTuple):
    """A line of the closing table. `holds` is None where there is no target."""

    work: str
    ours: str
    peer: str
    figure: float
    target: str
    holds: bool | None

    def __str__(self):
        verdict = {True: "holds", False: "MISSED", None: ""}[self.holds]
        cells = (self.work, self.ours, self.peer, f"{self.figure:.3g}", self.target, verdict)
        return f"| {' | '.join(cells)} |"


@dataclass
class Report:
    """The options of a run, and its closing table so far."""

    shrink: int
    picture: str | None = None
    rows: list[Row] = field(default_factory=list)

    def size(self, full, least=1):
        return max(full // self.shrink, least)

    def shape(self, n, p):
        """A tall shape, scaled down in rows and, where it has to be, in columns."""
        n = self.size(n, 64)
        return n, min(p, n // 8)

    def race(self, title, contenders, truth):
        """Time the contenders in turn, and print each one's time and correct digits.

        `truth` is a reference, as `problems.digits` takes it, or a function from an answer to its
        digits, or None where none are counted. A dictionary gives one for each contender.
        """
        pause = PAUSE if self.shrink == 1 else 0
        correct, repeats, times = {}, {}, {name: [] for name in contenders}
        for name, (run, read) in contenders.items():
            answer = read(jax.block_until_ready(run()))
            expected = truth[name] if isinstance(truth, dict) else truth
            correct[name] = _score(answer, expected)
            repeats[name] = 1
        for turn in range(ROUNDS if self.shrink == 1 else 2):
            for name, (run, _) in contenders.items():
                if turn < 2 or sum(times[name]) < BUDGET:
                    time.sleep(pause)
                    times[name].append(_seconds(run, repeats[name]))
                    repeats[name] = int(SHORTEST_TIMING / times[name][-1]) + 1

        results = {name: Result(median(times[name]), correct[name]) for name in contenders}
        self.show(title, results)
        return results

    def show(self, title, results):
        print(title)
        for name, (seconds, correct) in results.items():
            accuracy = "" if correct is None else f"{correct:6.1f} digits"
            print(f"  {name:<44}{1000 * seconds:12.3f} ms{accuracy}", flush=True)

    def compare(self, work, results, ours, peer, at_most=None):
        """Put two of the `results` in the closing table, and return the ratio of their times."""
        figure = ratio(results, ours, peer)
        self._add(work, str(results[ours]), f"{peer}, {results[peer]}", figure, "≤", at_most)
        return figure

    def target(self, claim, value, relation, limit):
        """Put any other figure in the closing table. `relation` is "≤" or "≥"."""
        self._add(claim, "", "", value, relation, limit)

    def summarise(self):
        """Print the closing table, in Markdown."""
        print(
            "\n| Work | Ours (digits) | Peer (digits) | Figure | Target | |\n" + "| --- " * 6 + "|"
        )
        print(*self.rows, sep="\n")
        verdicts = [row.holds for row in self.rows if row.holds is not None]
        print(f"\n{sum(verdicts)} of {len(verdicts)} targets hold.")
        if self.shrink > 1:
            print(f"Sizes were divided by {self.shrink}, so the targets do not apply.")

    def _add(self, work, ours, peer, figure, relation, limit):
        target, holds = "", None
        if limit is not None:
            target = f"{relation} {limit:g}"
            holds = bool({"≤": operator.le, "≥": operator.ge}[relation](figure, limit))
        self.rows.append(Row(work, ours, peer, figure, target, holds))
        print(f"  {self.rows[-1]}", flush=True)


def ratio(results, a, b):
    """The time of `a` over that of `b`."""
    return results[a].seconds / results[b].seconds


def _score(answer, truth):
    if answer is None or truth is None:
        return None
    return truth(answer) if callable(truth) else digits(answer, truth)


def _seconds(run, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        jax.block_until_ready(run())
    return (time.perf_counter() - start) / repeats
