"""A cached property without a lock.

In Python 3.11, that of functools has one lock for all of a class's objects. A thread that holds it while it waits for
the thread pool would then block the pool's own work for ever.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self.compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, owner: Any, kind: type | None = None) -> Any:
            if owner is None:
                return self
            vars(owner)[self.compute.__name__] = value = self.compute(owner)
            return value
