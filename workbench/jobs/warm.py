"""The one loaded model that outlives its job, so that the next job with it need not load it again."""

import atexit
import threading
from dataclasses import dataclass
from typing import Any, Protocol

IDLE_SECONDS = 300


class Closable(Protocol):
    def close(self) -> None: ...


@dataclass(frozen=True)
class _Kept:
    key: object
    item: Closable
    timer: threading.Timer


_lock = threading.Lock()
_kept: _Kept | None = None


def keep(key: object, item: Closable) -> None:
    """Keep `item` until it is taken, another is kept, or it has been idle for `IDLE_SECONDS`."""
    timer = threading.Timer(IDLE_SECONDS, unload)
    timer.daemon = True
    if earlier := _swap(_Kept(key, item, timer)):
        earlier.item.close()
    timer.start()


def take(key: object) -> Any:
    """What was kept under this key, or None. Anything else that was kept is closed."""
    if (kept := _swap(None)) and kept.key != key:
        kept.item.close()
        return None
    return kept and kept.item


@atexit.register
def unload() -> None:
    """Free the memory of the model that `generate` has kept loaded."""
    take(None)


def _swap(new: _Kept | None) -> _Kept | None:
    global _kept
    with _lock:
        old, _kept = _kept, new
    if old:
        old.timer.cancel()
    return old
