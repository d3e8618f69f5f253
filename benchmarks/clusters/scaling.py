"""Tasks, graph sizes and bytes moved: `measured` on two workers, and `projected` to 1,000."""

import sys
import tempfile
from pathlib import Path

from dask.utils import format_bytes

from benchmarks.clusters import graphs
from benchmarks.clusters.resume import CASES, write_rows
from benchmarks.harness import verdict
from dask_dkrr import DKRR, connect, resumable
from dask_dkrr.methods import METHODS

ROWS = 1_600_000
SMALL = {"average": {"partitions": 2000}, "nystrom": {"n_basis": 1000}}


def counters(client):
    """So far: tasks computed, and bytes that workers sent to each other and to the client."""
    each = client.run(
        lambda dask_worker: (
            dask_worker.state.executed_count,
            dask_worker.transfer_outgoing_bytes_total,
        )
    )
    return [sum(column) for column in zip(*each.values(), strict=True)]


def folder_bytes(folder, pattern):
    return sum(path.stat().st_size for path in folder.glob(f"{pattern}/**/*") if path.is_file())


def measured(folder):
    data = write_rows(folder, ROWS)
    print("| Method | Passes | Tasks | Sent by workers | Scratch and checkpoints | Model parts |")
    with connect(2) as client:
        for method in METHODS:
            work, before = folder / method, counters(client)
            model = DKRR(method, workdir=work, **CASES[method][1] | SMALL.get(method, {}))
            with resumable(work):  # so that the checkpoints are there to be measured
                model.fit(*data)
                written = [folder_bytes(work, name) for name in ("checkpoints-*", "model-*")]
            tasks, sent = (b - a for a, b in zip(before, counters(client), strict=True))
            sizes = " | ".join(map(format_bytes, [sent, *written]))
            print(f"| {method} | {model.report_['passes']} | {tasks:,} | {sizes} |", flush=True)


def projected(folder):
    print("| Method | Stage | Tasks | Graph | Seconds |")
    found = []
    for method in METHODS:
        settings = {"n_basis": 1000} if method == "nystrom" else {}
        stages, cost = graphs.graphs(method, folder / method, **settings)
        for label, tasks, nbytes, seconds in stages:
            print(f"| {method} | {label} | {tasks:,} | {format_bytes(nbytes)} | {seconds:.1f} |")
        print(f"  {cost.scratch_bytes:.2g} bytes of routed rows, {cost.model_bytes:.2g} of model")
        found += stages
    verdict("tasks in the largest graph", max(stage.tasks for stage in found), at_most=50_000)
    verdict("seconds for the slowest graph", max(stage.seconds for stage in found), at_most=10)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["measured", "projected"]:
        with tempfile.TemporaryDirectory() as folder:
            {"measured": measured, "projected": projected}[name](Path(folder))
