"""Running independent stages side by side."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

_First = TypeVar("_First")
_Second = TypeVar("_Second")
_dividing = threading.Lock()  # torch's number of threads is partly global, so only one caller at a time may change it


def side_by_side(first: Callable[[], _First], second: Callable[[], _Second]) -> tuple[_First, _Second]:
    """Run two tasks at once with half of torch's threads each, which is quicker than running each with all of them.

    `first` runs in the calling thread, so it alone may report progress. The number of threads is restored afterwards.
    """
    threads = torch.get_num_threads()
    if threads < 2 or not _dividing.acquire(blocking=False):
        return first(), second()
    try:
        with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads // 2,)) as pool:
            other = pool.submit(torch.no_grad()(second))
            torch.set_num_threads(threads - threads // 2)
            return first(), other.result()
    finally:
        torch.set_num_threads(threads)
        _dividing.release()
