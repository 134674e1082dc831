"""Work that tests skip, except in commands that they start as a user does."""

import functools
import gc
import os
from contextlib import ExitStack, contextmanager
from unittest import mock

from lightning.fabric.utilities import registry

#: Set in the environment, which forked processes get, by the mark `draws`.
DRAWS = "TEST_DRAWS"
PICTURES = [
    "cl_lightning.trainer.recorder.accuracy_matrix_png",
    "cl_lightning.methods.adapromptcl.method.task_groups_png",
    "cl_lightning.methods.meat.method.kept_share_png",
    "cl_lightning.methods.meat.method.token_masks_png",
]


def spare_the_process():
    """Collect garbage rarely, look for Lightning's plugins once, and never wait for the disk."""
    gc.freeze()
    gc.set_threshold(50_000)
    registry.entry_points = functools.cache(registry.entry_points)
    os.fsync = lambda _: None  # It matters after a loss of power, and not after a kill.


@contextmanager
def undrawn():
    """Drawing takes half of a tiny run. A test that looks at pictures is marked `draws`."""
    with ExitStack() as patches:
        for name in [] if DRAWS in os.environ else PICTURES:
            patches.enter_context(mock.patch(name, return_value=b""))
        yield
