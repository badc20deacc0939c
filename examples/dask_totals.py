#!/usr/bin/env python3
"""Adds up each kernel's time in a data set, on a local Dask cluster, and prints it as CSV.

    mpirun gpuprof-run ./app
    mpirun gpuprof-analyze out.*.bin --dataset job
    pip install 'dask[dataframe,distributed]' && examples/dask_totals.py job

The totals are those of the kernel_stats table. To use a real cluster, give Client its address.
"""

import sys
from pathlib import Path

from dask.dataframe import read_parquet
from distributed import Client


def main(dataset: Path) -> None:
    with Client(n_workers=2, dashboard_address=None):  # type: ignore[no-untyped-call]
        # Nullable integers, since a kernel without device times has no duration.
        kernels = read_parquet(
            dataset / "kernels", columns=["name", "duration_ns"], dtype_backend="numpy_nullable"
        )
        totals = kernels.groupby("name")["duration_ns"].agg(["size", "sum"]).compute()
    totals.columns = ["calls", "total_ns"]
    totals.sort_values("total_ns", ascending=False).to_csv(sys.stdout)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
