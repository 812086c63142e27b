"""Images that wait for work which no request waits for."""

import collections
import threading
from typing import Generic, TypeVar

Waiting = TypeVar("Waiting")
_MOST_IMAGES = 512
_MOST_BYTES = 64 << 20


class Backlog(Generic[Waiting]):
    """It is bounded, and turns images away when it is full."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting = collections.deque[tuple[Waiting, int]]()
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def offer(self, image: Waiting, size: int) -> bool:
        """Returns whether there was room. An image's own size does not count, or large ones would be rare."""
        with self._lock:
            if len(self._waiting) >= _MOST_IMAGES or self._bytes >= _MOST_BYTES:
                return False
            self._waiting.append((image, size))
            self._bytes += size
            return True

    def take(self, most: int = _MOST_IMAGES) -> list[Waiting]:
        """Returns those that have waited longest."""
        with self._lock:
            taken = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
            self._bytes -= sum(size for _, size in taken)
        return [image for image, _ in taken]
