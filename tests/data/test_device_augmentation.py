"""The device's transforms equal Pillow's and torchvision's, up to their rounding to 8 bits."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms.v2 import functional as TF

import cl_lightning as cl
from cl_lightning.data.images.device_augmentation import DeviceTransform, change_colours, turn_hue
from cl_lightning.data.images.transforms import make_transform
from cl_lightning.data.loading import RankInfo


def pictures(*sizes):
    noise = np.random.default_rng(0)
    return [Image.fromarray(noise.integers(0, 256, (*x, 3), np.uint8)) for x in sizes]


def on_device(transform, images):
    return transform.apply(transform.collate([transform.draw(image) for image in images]))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("fraction", [1.0, 0.75])
def test_resizing_a_batch_of_mixed_sizes(interpolation, fraction):
    images = pictures((8, 8), (10, 20), (40, 40), (200, 100))
    found = on_device(DeviceTransform(24, fraction, cl.Augmentation(), interpolation), images)
    plain = make_transform(24, fraction, interpolation=interpolation)
    torch.testing.assert_close(found, torch.stack([*map(plain, images)]), atol=1.3 / 255, rtol=0)


def test_a_crop_and_a_flip():
    [image] = pictures((20, 30))
    settings = cl.Augmentation(min_crop_area=0.3, flip=1.0)
    transform = DeviceTransform(24, 1.0, settings, "bicubic")
    drawn = transform.draw(image)
    crop = TF.to_pil_image(drawn.pixels)
    wanted = TF.pil_to_tensor(crop.resize((24, 24), Image.Resampling.BILINEAR)).flip(2) / 255
    found = transform.apply(transform.collate([drawn]))[0]
    torch.testing.assert_close(found, wanted, atol=1.3 / 255, rtol=0)


def test_each_image_gets_its_own_change_of_colour():
    images = torch.rand(3, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    images[:, :, 0, 0] = 0.5
    changes = TF.adjust_brightness, TF.adjust_contrast, TF.adjust_saturation
    for factor in (0.6, 1.4):
        wanted = torch.stack([f(x, factor) for f, x in zip(changes, images, strict=True)])
        for step in range(6):
            blends = torch.ones(3, 6, 3)
            blends[:, step] += (factor - 1) * torch.eye(3)
            found = change_colours(images, blends, torch.zeros(3))
            torch.testing.assert_close(found, wanted, atol=1e-3, rtol=0)
    turns = [-0.4, 0.0, 0.1]
    wanted = torch.stack([TF.adjust_hue(x, turn) for x, turn in zip(images, turns, strict=True)])
    torch.testing.assert_close(turn_hue(images, torch.tensor(turns)), wanted, atol=1e-4, rtol=0)


def test_the_draws_follow_the_settings():
    random.seed(0)
    settings = cl.Augmentation(flip=0.25, color_jitter=0.5, grayscale=0.75)
    transform = DeviceTransform(4, 1.0, settings, "bicubic")
    batch = transform.collate([transform.draw(x) for x in pictures((4, 4)) * 400])
    shares = [x.float().mean() for x in (batch.flip, batch.hue != 0, batch.grey)]
    assert shares == pytest.approx([0.25, 0.5, 0.75], abs=0.07)
    changed = batch.blends[batch.hue != 0] != 1
    assert (changed.sum(1) == 1).all() and (changed.sum(2) <= 1).all()
    assert changed.any(0).all()
    assert 0.6 <= batch.blends.min() < 0.62 and 1.38 < batch.blends.max() <= 1.4
    assert torch.equal(transform.apply(batch).std(1).amax((1, 2)) < 1e-6, batch.grey)


@pytest.mark.parametrize("size", [(32, 32), (12, 60)], ids=["square", "too wide for most crops"])
def test_augmented_images_are_distributed_as_torchvisions(size):
    rows, columns = np.meshgrid(*(np.linspace(40, 220, length) for length in size), indexing="ij")
    image = Image.fromarray(np.dstack([rows, columns, np.full(size, 90)]).astype(np.uint8))
    settings = cl.Augmentation(min_crop_area=0.08, flip=0.5, color_jitter=0.5, grayscale=0.2)
    random.seed(0)
    torch.manual_seed(0)
    ours = on_device(DeviceTransform(8, 1.0, settings, "bicubic"), [image] * 1000)
    transform = make_transform(8, 1.0, settings)
    theirs = torch.stack([transform(image) for _ in range(1000)])

    def statistics(images):
        """On the two ramps, means show where a crop lies, and slopes its size and its flip."""
        down, across = images[..., -1, :] - images[..., 0, :], images[..., -1] - images[..., 0]
        return [*images.mean((2, 3)).T[:2], down[:, 0].mean(1), across[:, 1].mean(1)]

    for found, wanted in zip(statistics(ours), statistics(theirs), strict=True):
        # Pillow rounds to 8 bits, which the noise hides.
        noise = torch.randn(2, 1000) / 255
        assert ks_2samp(found + noise[0], wanted + noise[1]).statistic < 0.08


def test_an_image_is_changed_alike_on_any_number_of_ranks(colours):
    settings = cl.Augmentation(min_crop_area=0.3, flip=0.5, color_jitter=0.5)
    data = cl.TaskStreamDataModule(
        root=colours, num_tasks=1, image_size=16, augmentation=settings, augment_on_device=True
    )
    data.setup()
    images = [(data.stream.tasks[0].train[0], 0)] * 6
    [whole], [half] = (
        data.pipeline.loader(images, x, lambda: 1) for x in (RankInfo(), RankInfo(1, 2))
    )
    torch.testing.assert_close(half.inputs, whole.inputs[1::2])
    assert len(whole.inputs.unique(dim=0)) == 6
    assert (
        data.pipeline.loader(images, RankInfo(), lambda: 1)
        .loader.dataset[
            next(iter(data.pipeline.loader(images, RankInfo(), lambda: 1).loader.sampler))
        ]
        .inputs.pixels.dtype
        == torch.uint8
    )
