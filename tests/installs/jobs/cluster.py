"""Trains on a Dask cluster."""

from distributed import LocalCluster

import hushfit

if __name__ == "__main__":
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        hushfit.train("rows.csv", "readmitted", out="on-a-cluster", audit=False, scheduler=cluster.scheduler_address)
