"""Turns SIGINT and SIGTERM into `SystemExit`, so that commands remove their temporary files."""

import os
import signal
import sys
import threading
from collections.abc import Callable

_RETRY_SECONDS = 1
_SHUTDOWN_TIMEOUT_SECONDS = 0.5

_exit_status: int | None = None


def install_signal_handlers() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        if (
            signal.getsignal(signal_number) is not signal.SIG_IGN
        ):  # as in a script's background jobs
            signal.signal(signal_number, _handle_signal)


def limit_shutdown_time() -> None:
    """After a signal, exit within a timeout even if other threads are still computing."""
    if _exit_status is not None:
        signal.signal(_exit_status - 128, signal.SIG_IGN)  # the retry is no longer needed
        _start_timer(_SHUTDOWN_TIMEOUT_SECONDS, os._exit, _exit_status)


def _handle_signal(signal_number: int, _frame: object) -> None:
    global _exit_status
    _exit_status = 128 + signal_number
    # Resend the signal later, since a library may suppress the exception or deadlock on it.
    _start_timer(_RETRY_SECONDS, os.kill, os.getpid(), signal_number)
    sys.exit(_exit_status)


def _start_timer(seconds: float, function: Callable[..., object], *arguments: int) -> None:
    timer = threading.Timer(seconds, function, arguments)
    timer.daemon = True
    timer.start()
