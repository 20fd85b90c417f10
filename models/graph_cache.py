"""Process-wide caches of traced graphs, since tracing can take longer than a small cell trains."""

import math
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")

_all_caches: "weakref.WeakSet[GraphCache[Any]]" = weakref.WeakSet()


class GraphCache(Generic[Value]):
    """A least-recently-used cache that `clear_graph_caches` empties. It is not thread-safe.

    Args:
        capacity: The maximum total size of the entries.
        get_size: Returns an entry's size, which is at least 1. By default every entry has size 1.
    """

    def __init__(
        self, capacity: float = math.inf, get_size: Callable[[Value], int] | None = None
    ) -> None:
        self._entries = LRUCache(capacity, getsizeof=get_size)
        _all_caches.add(self)

    def get(self, key: Hashable) -> Value | None:
        """Return the entry for `key`, or None."""
        value: Value | None = self._entries.get(key)
        return value

    def pop(self, key: Hashable) -> Value | None:
        """Remove and return the entry for `key`, or return None."""
        value: Value | None = self._entries.pop(key, None)
        return value

    def put(self, key: Hashable, value: Value) -> None:
        """Store `value` under `key`, unless it alone exceeds the capacity."""
        if self._entries.getsizeof(value) <= self._entries.maxsize:
            self._entries[key] = value

    def get_or_create(self, key: Hashable, create: Callable[[], Value]) -> Value:
        """Return the entry for `key`, storing the result of `create()` first if there is none."""
        if (value := self.get(key)) is None:
            # Evict first, so that the old and the new entry are not in memory together.
            if self._entries.currsize >= self._entries.maxsize:
                self._entries.popitem()
            value = create()
            self.put(key, value)
        return value

    def clear(self) -> None:
        """Remove all entries."""
        self._entries.clear()


def clear_graph_caches() -> None:
    """Empty every `GraphCache` in this process, as tests must when they change the device."""
    for cache in _all_caches:
        cache.clear()
