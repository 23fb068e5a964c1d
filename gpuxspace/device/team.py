"""What the threads of a team do together. These are the CPU's versions, where a team is one thread.

`cuda.py` has a version of each for a thread block. Every thread of a team must reach each `sync`, `team_sum` and
`team_min`.

A team is cut into *bands*, each one set of lanes wide. A block of 128 threads with 16 lanes has 8 bands, and the CPU's
thread is a single band.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from gpuxspace.device.kernels import routine

if TYPE_CHECKING:
    import cupy

    Array: TypeAlias = np.ndarray | cupy.ndarray  # on either device, or a kernel's view of one
else:
    Array = np.ndarray

# Casts for kernels. To a type checker, each stands for whichever int or float is wanted.
float32: Any = np.float32
int32: Any = np.int32
int64: Any = np.int64
uint64: Any = np.uint64  # An unsigned index spares the test for a negative one.

NOWHERE = (1 << 63) - 1  # what a thread that has found nothing gives to `team_min`


class Team(NamedTuple):
    """A kernel's first argument."""

    number: int
    total: int
    ints: Array  # int32 and float32 memory that the team shares; it starts with any contents
    floats: Array


@routine
def jobs(team: Team, count: int) -> range:
    """This team's share of the jobs."""
    return range(team.number, count, team.total)


@routine
def stretch(count: int, part: int, parts: int) -> tuple[int, int]:
    """The start and stop of one of several nearly equal parts of a range."""
    return count * part // parts, count * (part + 1) // parts


# `spread(start, stop)` is this thread's share of a range. Behind a function, LLVM would not vectorise the loop.
spread = range


@routine
def rank() -> int:
    """This thread's position in its team."""
    return 0


@routine
def band() -> int:
    """This thread's band."""
    return 0


@routine
def bands() -> int:
    """How many bands the team has."""
    return 1


@routine
def own_lanes(width: int) -> range:
    """Those of the first `width` lanes that this thread holds."""
    return range(width)


@routine
def sync() -> None:
    """Wait for the team, and see what it wrote."""


@routine
def team_add(array: Array, index: int, amount: int) -> int:
    """Add to an int32 that other threads of the team also add to, and return its earlier value."""
    before = array[index]
    array[index] = before + amount
    return before


@routine
def team_sum(value: float) -> float:
    """The team's sum as a float64, added in a fixed order."""
    return value


@routine
def team_min(value: int) -> int:
    """The team's smallest int64."""
    return value
