"""The whole product as users meet it: `python -m benchmarks.interfaces [part ...]`."""

import warnings

from benchmarks.harness import run
from benchmarks.interfaces.doors import arrays, chunks, cluster, command, features, tuning, wide
from benchmarks.interfaces.limits import growth, kernels, solves, storage
from benchmarks.interfaces.peers import accuracy, shapes
from benchmarks.interfaces.start import compilation, small
from dask_dkrr import SmallPartitionsWarning

if __name__ == "__main__":
    warnings.simplefilter("ignore", SmallPartitionsWarning)
    warnings.filterwarnings("ignore", "Consolidated metadata")
    warnings.filterwarnings("ignore", "Sending large graph")
    doors = arrays, wide, cluster, command, tuning, features, chunks
    run(small, compilation, *doors, solves, kernels, storage, growth, shapes, accuracy)
