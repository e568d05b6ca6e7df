"""Limits BLAS to one thread. Its threads spin, which stalls small products on a busy machine."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


class _BlasThreadLimiter:
    """A reference-counted limit on the BLAS thread count, which is global to the process."""

    def __init__(self) -> None:
        self._lock, self._user_count = threading.Lock(), 0

    @contextmanager
    def limit_to_one_thread(self) -> Iterator[None]:
        with self._lock:
            if self._user_count == 0:
                self._limit = _get_threadpool_controller().limit(limits=1, user_api="blas")
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if self._user_count == 0:
                    self._limit.restore_original_limits()


_get_threadpool_controller = cache(ThreadpoolController)
_limiter = _BlasThreadLimiter()
limit_blas_to_one_thread = _limiter.limit_to_one_thread

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _BlasThreadLimiter.__init__(_limiter))
