"""The whole product as users meet it: `python benchmarks/interfaces.py [part ...]`."""

import warnings

from harness import run
from interfaces_doors import arrays, chunks, cluster, command, features, tuning, wide
from interfaces_limits import growth, kernels, solves, storage
from interfaces_peers import accuracy, shapes
from interfaces_start import compilation, small

from dask_dkrr import SmallPartitionsWarning

if __name__ == "__main__":
    warnings.simplefilter("ignore", SmallPartitionsWarning)
    warnings.filterwarnings("ignore", "Consolidated metadata")
    warnings.filterwarnings("ignore", "Sending large graph")
    doors = arrays, wide, cluster, command, tuning, features, chunks
    run(small, compilation, *doors, solves, kernels, storage, growth, shapes, accuracy)
