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
    digits: float | None


@dataclass
class Report:
    """The options of a run, and its targets so far."""

    shrink: int
    picture: str | None
    targets: list = field(default_factory=list)

    def size(self, full, least=1):
        return max(full // self.shrink, least)

    def shape(self, n, p):
        """A tall shape, scaled down in rows and, where it has to be, in columns."""
        n = self.size(n, 64)
        return n, min(p, n // 8)

    def race(self, title, contenders, truth):
        """Time the contenders in turn, and print each one's time and correct digits.

        `truth` is the reference for them all, or a dictionary with one for each.
        """
        pause = PAUSE if self.shrink == 1 else 0
        correct, repeats, times = {}, {}, {name: [] for name in contenders}
        for name, (run, read) in contenders.items():
            answer = read(jax.block_until_ready(run()))
            expected = truth[name] if isinstance(truth, dict) else truth
            correct[name] = None if answer is None else digits(answer, expected)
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

    def target(self, claim, value, relation, limit):
        met = {"≤": operator.le, "≥": operator.ge}[relation](value, limit)
        line = f"{'pass' if met else 'MISS'}  {claim}: {value:.3g} (target {relation} {limit:g})"
        self.targets.append((met, line))
        print(f"  {line}", flush=True)

    def summarise(self):
        if self.targets:
            print(f"\n== {sum(met for met, _ in self.targets)} of {len(self.targets)} targets met")
            print("\n".join(line for _, line in self.targets))
        if self.shrink > 1:
            print(f"\nSizes were divided by {self.shrink}, so the targets do not apply.")


def ratio(results, a, b):
    """The time of `a` over that of `b`."""
    return results[a].seconds / results[b].seconds


def _seconds(run, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        jax.block_until_ready(run())
    return (time.perf_counter() - start) / repeats
