"""Ending the process when it is told to, even while JAX waits for a process that will never answer."""

import os
import signal
import socket
import sys
import threading

_GRACE = 3.0  # seconds for tidying up


def obey_signals() -> None:
    """Make SIGTERM interrupt as Ctrl-C does, so that a scheduler's stop also tidies up.

    Python handles a signal only between calls into JAX. A thread hears of it at once, and sets a deadline.
    """
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    signal.set_wakeup_fd(theirs.fileno())
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def listen() -> None:
        with ours, theirs:
            ours.recv(1)
            threading.Event().wait(2 * _GRACE)
            print("jaxhier: Interrupted.", file=sys.stderr, flush=True)
            os._exit(130)

    threading.Thread(target=listen, daemon=True).start()


def end_soon(status: int) -> None:
    """Set a deadline for an exit after a failure. JAX would first wait for the other processes to finish."""
    timer = threading.Timer(_GRACE, os._exit, [status])
    timer.daemon = True
    timer.start()
