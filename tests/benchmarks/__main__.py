"""Time linreg_fn beside its peers, with the correct digits of every answer.

    python tests/benchmarks                    # everything; also draws docs/speed.png
    python tests/benchmarks solver scale       # some topics
    python tests/benchmarks solver.tall        # one section of a topic
    python tests/benchmarks jobs               # whole jobs, each against its quickest peer
    python tests/benchmarks --shrink 256       # a trial on 1/256 of the rows

A topic is a file TOPIC_sections.py in this folder. Its list `SECTIONS` holds functions of a
`Report`, whose docstrings are their headings. The run ends with a table of every comparison and
its target, and its exit status is 1 if one is missed. It needs the `bench` extra and about 12 GB
of memory.
"""

import argparse
import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import jax
from measuring import Report

import linreg_fn as lr

FILES = sorted(Path(__file__).parent.glob("*_sections.py"))
TOPICS = [file.stem.removesuffix("_sections") for file in FILES]
JOBS = (
    "fixest inference.covariances solver.small sparse.wide_path sparse.tall_path solver.tall "
    "solver.tables solver.single scale.stream scale.recursive dummies"
)


def sections(choice):
    """The sections that `topic` or `topic.section` names, by their full names."""
    if choice == "jobs":
        return {name: each for job in JOBS.split() for name, each in sections(job).items()}
    topic, _, wanted = choice.partition(".")
    if topic not in TOPICS:
        sys.exit(f"There is no topic {topic}. Choose from {', '.join(TOPICS)}.")
    found = {
        f"{topic}.{each.__name__}": each for each in import_module(f"{topic}_sections").SECTIONS
    }
    if wanted and choice not in found:
        sys.exit(f"There is no section {choice}. Choose from {', '.join(found)}.")
    return {choice: found[choice]} if wanted else found


def main():
    parser = argparse.ArgumentParser(
        prog="python tests/benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "choices", nargs="*", default=TOPICS, metavar="topic[.section]", help=", ".join(TOPICS)
    )
    parser.add_argument("--list", action="store_true", help="name the sections, and run none")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    parser.add_argument("--picture", help="where `peers` draws (docs/speed.png, unless shrunk)")
    options = parser.parse_args()
    if options.shrink < 1:
        parser.error("--shrink must be at least 1")

    jax.config.update("jax_enable_x64", True)
    chosen = {name: each for choice in options.choices for name, each in sections(choice).items()}
    if options.list:
        print("\n".join(f"{name:<26}{section.__doc__}" for name, section in chosen.items()))
        return 0

    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scipy"))
    print(f"{platform.machine()}, {os.cpu_count()} cores, {jax.devices()[0].device_kind}")
    print(f"Python {platform.python_version()}, {packages}, the {lr.engine()} engine")
    print("Median warm times in float64, unless marked. Digits are the worst coefficient's.")
    report = Report(options.shrink, options.picture)
    for name, section in chosen.items():
        print(f"\n== {name}: {section.__doc__}", flush=True)
        section(report)
    report.summarise()
    return int(options.shrink == 1 and any(row.holds is False for row in report.rows))


if __name__ == "__main__":
    sys.exit(main())
