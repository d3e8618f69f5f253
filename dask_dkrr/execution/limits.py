"""The most memory that the operating system lets this process have.

``distributed.system`` sees only the outermost control group, and is slow to import.
"""

import functools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

# The files of each controller: version 2 has no name, and version 1 a folder of its own.
_LIMIT_FILES = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}


@functools.cache
def memory_limit() -> int:
    resident = psutil.Process().rlimit(psutil.RLIMIT_RSS)[1:] if psutil.LINUX else ()
    limits = psutil.virtual_memory().total, *resident, *group_limits(Path("/"))
    return min(limit for limit in limits if limit > 0)


def group_limits(root: Path) -> Iterator[int]:
    """Those of this process's control group, as of a container or a job, and of all around it."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, group = line.split(":", 2)
        innermost = PurePosixPath(group.lstrip("/"))
        for folder in (innermost, *innermost.parents):
            for name in _LIMIT_FILES.get(controller, ()):
                with suppress(OSError, ValueError):  # not visible from here, or "max"
                    yield int((root / "sys/fs/cgroup" / controller / folder / name).read_text())
