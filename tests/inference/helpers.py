"""What the tests of `extend` and `edit` share."""

import pytest
import torch

import cl_lightning as cl
from cl_lightning.core.tensors import coloured_images
from tests.helpers import checkpoint

ALL, EIGHT = "--data.test_fraction=0", range(8)


def edit(*flags, old="run", new="edited"):
    return "edit", f"--ckpt_path={old}", f"--out={new}", *flags


def counts(run):
    return checkpoint(run)["state_dict"]["classifier.counts"].tolist()


def assert_same_model(first, second):
    one, other = cl.Predictor(first), cl.Predictor(second)
    assert one.class_names == other.class_names
    images = coloured_images(20, 16)
    torch.testing.assert_close(
        one.confidences(images), other.confidences(images), atol=1e-3, rtol=0
    )
    assert one.novelty_limit == pytest.approx(other.novelty_limit, rel=1e-3)
