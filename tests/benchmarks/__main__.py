"""Time linreg_fn beside its peers, with the correct digits of every answer.

    python tests/benchmarks                  # every section; also draws docs/speed.png
    python tests/benchmarks tall groups      # some of them
    python tests/benchmarks --shrink 256     # a trial on 1/256 of the rows

It needs the `bench` extra and about 12 GB of memory. polars-ols and scikit-learn-intelex get
environments of their own in .venv-peers/, which the first run installs. The exit status is 1 if a
target is missed.
"""

import argparse
import os
import platform
import sys
from importlib.metadata import version

import jax
import scale_sections
import solver_sections
from measuring import Report

SECTIONS = {
    section.__name__: section for section in solver_sections.SECTIONS + scale_sections.SECTIONS
}
# On an accelerator the host's libraries are no peers, and host memory is not what is used.
ACCELERATOR_SECTIONS = ["peers", "batches", "single", "gradient", "scratch"]


def main():
    summaries = "\n".join(f"  {name:<12}{each.__doc__}" for name, each in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="python tests/benchmarks",
        description=__doc__,
        epilog=f"sections:\n{summaries}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="section")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    parser.add_argument("--picture", help="where `peers` draws (docs/speed.png, unless shrunk)")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    if options.shrink < 1:
        parser.error("--shrink must be at least 1")

    jax.config.update("jax_enable_x64", True)
    packages = ", ".join(
        f"{name} {version(name)}"
        for name in ("jax", "numpy", "scipy", "scikit-learn", "lineax", "statsmodels")
    )
    print(f"{platform.machine()}, {os.cpu_count()} cores, {jax.devices()[0].device_kind}")
    print(f"Python {platform.python_version()}, {packages}")
    print("Median warm times in float64, unless marked. Digits are the worst coefficient's.")

    report = Report(options.shrink, options.picture)
    default = SECTIONS if jax.default_backend() == "cpu" else ACCELERATOR_SECTIONS
    for name in options.sections or default:
        print(f"\n== {name}: {SECTIONS[name].__doc__}", flush=True)
        SECTIONS[name](report)
    report.summarise()
    return int(options.shrink == 1 and not all(met for met, _ in report.targets))


if __name__ == "__main__":
    sys.exit(main())
