"""A cache of engines for callers that build as shapes come."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps the values of the last few keys. Threads that want the same one make it once."""

    MOST = 16

    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
                if len(self._values) > self.MOST:
                    self._values.popitem(last=False)
            self._values.move_to_end(key)
            return self._values[key]

    def drop(self, is_stale: Callable[[T], bool]) -> None:
        with self._lock:
            for key in [key for key, value in self._values.items() if is_stale(value)]:
                del self._values[key]
