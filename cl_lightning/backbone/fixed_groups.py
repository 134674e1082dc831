"""Passes on a CPU whose bits depend on neither an image's batch nor the number of threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

#: A CPU multiplies at nearly its full rate from about so many tokens on.
_TOKENS = 800
_LARGEST_GROUP = 8
#: The value of each pixel in the images that fill a group up.
BLANK = 0.3

#: Maps images [N, 3, S, S] to features [N, D], in whichever thread calls it.
Forward = Callable[[Tensor], Tensor]


class FixedGroups:
    """Passes images in groups of one size, and gives each group one thread to itself."""

    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None

    def choose_size(self, forward: Forward, images: Tensor, tokens_per_image: int) -> int:
        """Return the size of a group for images of this shape."""
        size = 1
        while size < _LARGEST_GROUP and 2 * size * tokens_per_image <= _TOKENS:
            size *= 2
        if size == 1:
            return 1
        # Some libraries sum the last rows of a product in another order than the rest.
        [features] = self._map(forward, [_padded(images[:0], size)])
        return size if (features == features[0]).all() else 1

    def run(self, forward: Forward, images: Tensor, size: int) -> Tensor:
        """Return `forward(images)`."""
        groups = [_padded(group, size) for group in images.split(size)]
        return torch.cat(self._map(forward, groups))[: len(images)]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
            self._pool = None

    def _map(self, forward: Forward, groups: list[Tensor]) -> list[Tensor]:
        threads = torch.get_num_threads()
        if threads == 1:
            return [forward(group) for group in groups]
        if self._pool is None:
            self._pool = ThreadPoolExecutor(threads, initializer=_take_one_thread)
        try:
            return list(self._pool.map(forward, groups))
        finally:
            torch.set_num_threads(threads)  # Threads that start later take the latest number.


def _padded(group: Tensor, size: int) -> Tensor:
    blanks = group.new_full((size - len(group), *group.shape[1:]), BLANK)
    return torch.cat([group, blanks]).contiguous()


def _take_one_thread() -> None:
    torch.get_num_threads()  # A thread's first call sets it up, which would undo the next line.
    torch.set_num_threads(1)
