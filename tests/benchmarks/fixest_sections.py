"""From a data frame to a table of coefficients with fixed effects, beside R's fixest.

The peer is whichever fixest the `Rscript` on the PATH has, such as conda-forge's `r-fixest`.
"""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import Contender
from panels import ROWS, firms_at_random, make_panel
from problems import digits

from linreg_fn.formula import lm

FORMULA = "y ~ a + b + c | worker + firm"
# The column that each kind of error is clustered by.
CLUSTERS = {"classical": None, "clustered by worker": "worker"}
OURS, THREADS = "`lm`", 2
# On the easy panel a sweep over both ways gains a digit.
SWEEPS = 24

# It reads the frame, says its version, and then answers each line, a `vcov`, with a fit's table.
SERVER = f"""
suppressMessages(library(fixest))
setFixest_nthreads({THREADS})
path <- commandArgs(TRUE)[1]
fitter <- match.fun(commandArgs(TRUE)[2])
data <- as.data.frame(matrix(readBin(path, "double", file.size(path) / 8), ncol = 6))
names(data) <- c("a", "b", "c", "y", "worker", "firm")
data[5:6] <- lapply(data[5:6], as.integer)
writeLines(format(packageVersion("fixest")))
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {{
  table <- coeftable(fitter({FORMULA}, data, vcov = eval(str2lang(line)), notes = FALSE))
  writeLines(paste(sprintf("%.17g", table[, 1:2]), collapse = " "))
}}
"""


def panel(report):
    """lm and tidy() on the easy two-way panel; digits are of the estimates and their errors"""
    if not has_fixest():
        print("There is no Rscript with fixest on the PATH, so this section is left out.")
        return
    x, y, groups = make_panel(report.size(ROWS // 200, 100) * 200, firms_at_random)
    y = y + np.random.default_rng(1).standard_normal(len(y))
    data = pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=y)
    data[["worker", "firm"]] = groups
    truths = _truths(x, y, groups)
    with fixest(data, "feols") as (version, their_table):
        peer = f"fixest {version}, {THREADS} threads"
        for kind, cluster in CLUSTERS.items():
            contenders = {
                OURS: Contender(partial(_our_table, data, cluster)),
                peer: Contender(partial(their_table, cluster)),
            }
            score = partial(digits, truth=truths[cluster])
            results = report.race(f"{FORMULA}, {len(y):,} rows, {kind}", contenders, score)
            report.compare(f"`lm` to `tidy()`, easy panel, {kind}", results, OURS, peer, 0.8)


def _our_table(data, cluster):
    table = lm(FORMULA, data, cluster=cluster).tidy()
    return np.concatenate([table.estimate, table.stderr])


def has_fixest():
    command = ["Rscript", "-e", "library(fixest)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


@contextmanager
def fixest(data, fitter):
    """Its version, and its counterpart of `_our_table`. R starts and reads the data only once."""
    with tempfile.TemporaryDirectory() as folder:
        script, numbers = Path(folder, "server.R"), Path(folder, "data")
        script.write_text(SERVER)
        data.to_numpy(np.float64).T.tofile(numbers)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["Rscript", script, numbers, fitter], **pipes) as r:

            def table(cluster):
                print(f"~{cluster}" if cluster else '"iid"', file=r.stdin, flush=True)
                return np.array(r.stdout.readline().split(), float)

            yield r.stdout.readline().strip(), table


def _truths(x, y, groups):
    """The estimates and their errors for each of `CLUSTERS`, in NumPy's long double."""
    columns = np.vstack([x.T, y]).astype(np.longdouble)
    for codes in list(groups.T) * SWEEPS:
        for column in columns:
            column -= (level_sums(column, codes) / np.maximum(np.bincount(codes), 1))[codes]
    x, y, (n, p) = columns[:-1], columns[-1], x.shape
    gram = x @ x.T
    bread = np.linalg.inv(gram.astype(np.float64))
    bread = bread + bread @ (np.eye(p) - gram @ bread)  # Newton's step doubles the digits.
    coef = bread @ (x @ y)
    left = y - coef @ x
    workers, firms = (len(np.unique(codes)) for codes in groups.T)
    shares = bread @ [level_sums(column * left, groups[:, 0]) for column in x]
    variances = {
        None: np.diag(bread) * (left @ left) / (n - p - workers - firms + 1),
        # Effects that are nested in the clusters cost no degrees of freedom.
        "worker": (shares**2).sum(1) * workers / (workers - 1) * (n - 1) / (n - p - firms),
    }
    return {name: (np.append(coef, np.sqrt(each)), 0) for name, each in variances.items()}


def level_sums(column, codes):
    sums = np.zeros(codes.max() + 1, column.dtype)
    np.add.at(sums, codes, column)
    return sums


SECTIONS = [panel]
