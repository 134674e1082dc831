"""A pass reuses the memory of the pass before it."""

import platform
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from cl_lightning.core.processor import keep_freed_memory
from tests.forking import Forked


def print_pages_touched_anew():
    def touched(_):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        blocks = [b"x" * 2**24 for _ in range(8)]
        blocks.clear()
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    keep_freed_memory()
    with ThreadPoolExecutor(1) as pool:
        print(*pool.map(touched, range(2)))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is told.")
def test_a_thread_keeps_what_it_has_freed():
    first, second = map(int, Forked(function=print_pages_touched_anew).finish().ok().out.split())
    assert second < first / 10
