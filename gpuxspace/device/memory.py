"""How much memory is free, so that a job that cannot fit is refused before it starts."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuxspace.errors import InputError

ROOT = Path("/")

# For cgroup v2 and v1: where it is mounted, the file with the limit, and the count of what cannot be reclaimed.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def host_memory() -> int:
    """The least of what the system has free and what a container, a scheduler or `ulimit -v` still allows."""
    limits = []
    with suppress(OSError):
        limits.append(_field("/proc/meminfo", "MemAvailable") << 10)
        import resource

        if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            limits.append(cap - (_field("/proc/self/status", "VmSize") << 10))
        limits += _left_in_cgroups()
    if not limits and hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits, default=1 << 62)


def _left_in_cgroups() -> Iterator[int]:
    """Of each group that holds this process. Dask reads only the topmost, where SLURM sets no limit."""
    for line in (ROOT / "proc/self/cgroup").read_text("utf-8").splitlines():
        _, controllers, group = line.split(":", 2)
        if version := _CGROUPS.get("memory" if "memory" in controllers.split(",") else controllers):
            mount, limit, used = version
            for level in (Path(group), *Path(group).parents):
                folder, taken = ROOT / mount / level.relative_to("/"), 0
                with suppress(OSError, LookupError):
                    taken = _field(folder / "memory.stat", used)
                with suppress(OSError, ValueError):  # "max" is no limit.
                    yield int((folder / limit).read_text("ascii")) - taken


def _field(path: str | Path, name: str) -> int:
    lines = (line.replace(":", " ").split() for line in Path(path).read_text("utf-8").splitlines())
    return {fields[0]: int(fields[1]) for fields in lines if fields[0] == name}[name]


def require_host_memory(needed: int, purpose: str) -> None:
    require_memory(needed, host_memory(), purpose, "memory")


def require_memory(needed: int, free: int, purpose: str, kind: str) -> None:
    if needed > free:
        raise InputError(f"{purpose} needs about {size_text(needed)} of {kind}, but only {size_text(free)} is free")


def size_text(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"
