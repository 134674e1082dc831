import gc
import runpy

import pytest

from cl_lightning.core import preload


@pytest.mark.parametrize("collecting", [True, False])
def test_importing_the_package_leaves_the_garbage_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    frozen = gc.get_freeze_count()
    try:
        runpy.run_path(preload.__file__)
        assert gc.isenabled() == collecting
        assert bool(gc.get_freeze_count()) == bool(frozen)
    finally:
        gc.enable()
