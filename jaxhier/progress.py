"""Progress bars for long work. They are off in the library until a caller turns them on."""

import contextlib
import contextvars
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

QUIET_SECONDS = 2.0
_shown = contextvars.ContextVar("progress_shown", default=False)


@contextlib.contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Show a bar on standard error for any step that lasts more than two seconds."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def track(steps: Sequence[T], title: str) -> Iterator[T]:
    started = time.monotonic()
    for done, step in enumerate(steps):
        if title and _shown.get() and time.monotonic() - started > QUIET_SECONDS and len(steps) - done > 2:
            from tqdm import tqdm

            yield from tqdm(steps[done:], title, len(steps), initial=done, leave=False, mininterval=1)
            return
        yield step
