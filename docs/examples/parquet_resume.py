"""Stream a Parquet file through PyArrow, save the summary part-way, and resume from it."""

import tempfile
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from linreg_fn import Fit, fit_stream, load, merge, save, solve, summarize

FEATURES, TARGET = ["distance", "stops"], "minutes"


def write_trips(path: Path, rows: int = 200_000) -> None:
    """Made-up trips: 4 minutes, plus 1.5 a kilometre and 0.5 a stop, plus noise."""
    rng = np.random.default_rng(0)
    distance, stops = rng.gamma(2, 4, rows), rng.poisson(3, rows)
    minutes = 4 + 1.5 * distance + 0.5 * stops + rng.normal(size=rows)
    table = pa.table({"distance": distance, "stops": stops, "minutes": minutes})
    pq.write_table(table, path, row_group_size=25_000)


def work(data: Path, checkpoint: Path, at_most: int | None = None) -> None:
    """Add the row groups that the checkpoint lacks, and save it after each."""
    summary = load(checkpoint) if checkpoint.exists() else None
    with pq.ParquetFile(data) as file:
        # No row is masked, so the summary's own count says how far the work has come.
        ends = np.cumsum([file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)])
        remaining = np.flatnonzero(ends > (0 if summary is None else summary.n_obs))
        for group in remaining[:at_most]:
            table = file.read_row_group(group)
            part = summarize(table.select(FEATURES), table[TARGET])
            summary = part if summary is None else merge(summary, part)
            save(checkpoint, summary)
    print("saved", summary)


def main() -> tuple[Fit, Fit]:
    with tempfile.TemporaryDirectory() as folder:
        data, checkpoint = Path(folder, "trips.parquet"), Path(folder, "trips.npz")
        write_trips(data)
        work(data, checkpoint, at_most=3)  # A run that is cut short,
        work(data, checkpoint)  # and one that takes over from it.
        resumed = solve(load(checkpoint))
        # Without checkpoints, it is one call.
        with pq.ParquetFile(data) as file:
            direct = fit_stream(
                (rows.select(FEATURES), rows[TARGET]) for rows in file.iter_batches()
            )
    print("resumed:    ", resumed)
    print("in one pass:", direct)
    return resumed, direct


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
