"""Ending the process when it is told to, even while JAX waits for a process that will never answer."""

import os
import signal
import socket
import sys
import threading

_GRACE = 3.0  # seconds
_ending = threading.Event()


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
            if not _ending.wait(2 * _GRACE):
                print("jaxhier: Interrupted.", file=sys.stderr, flush=True)
                os._exit(130)

    threading.Thread(target=listen, daemon=True).start()


def end_after_failure(status: int, explained: bool) -> None:
    """See to the exit of one of several processes. JAX would first wait for the others to finish their work."""
    _ending.set()
    if "jax" not in sys.modules or not sys.modules["jax"].distributed.is_initialized():
        return
    # Bad input stops them all, and each should have time to say so. A traceback has yet to be printed.
    timer = threading.Timer(_GRACE if status == 2 or not explained else 0, os._exit, [status])
    timer.daemon = True
    timer.start()
