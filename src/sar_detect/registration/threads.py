"""After each product, a BLAS library's idle threads spin for longer than a photo takes to register."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any, ContextManager

from threadpoolctl import ThreadpoolController


def one_thread() -> ContextManager[Any]:
    return _controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas")


@lru_cache(maxsize=None)
def _controller(has_scipy: bool) -> ThreadpoolController:
    """It knows only the libraries that were loaded when it was made, and SciPy brings its own."""
    return ThreadpoolController()
