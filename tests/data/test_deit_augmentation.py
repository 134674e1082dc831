"""The parts of DeiT's recipe that belong to the data."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform
from timm.data.distributed_sampler import RepeatAugSampler

import cl_lightning as cl
from cl_lightning import Augmentation, TaskStreamDataModule, UserError
from cl_lightning.core.seeding import seed_cpu_generators
from cl_lightning.data.images.transforms import make_transform
from cl_lightning.data.loading import GlobalBatches, RankInfo

POLICY = "rand-m9-mstd0.5-inc1"


@pytest.mark.parametrize(("size", "shown"), [(600, 512), (100, 100)])
def test_repeated_augmentation_deals_as_deit_does(size, shown):
    batches = list(GlobalBatches(size, 20, lambda: 7, repeats=3))
    order = [index for batch in batches for index in batch.indices]
    assert len(order) == len({seed for batch in batches for seed in batch.seeds}) == shown
    for rank in range(2):
        sampler = RepeatAugSampler(range(size), 2, rank, selected_round=256 if size > 256 else 0)
        sampler.set_epoch(7)
        dealt = [x.indices[i] for x in batches for i in RankInfo(rank, 2).shard(len(x.indices))[0]]
        assert dealt == list(sampler)


@pytest.mark.parametrize(("size", "sizes"), [(19, [8, 8]), (16, [8, 8]), (5, [5])])
def test_drop_last_never_drops_a_whole_task(size, sizes):
    batches = GlobalBatches(size, 8, lambda: 0, drop_last=True)
    assert [len(batch.indices) for batch in batches] == sizes
    assert len(batches) == len(sizes)


def test_rand_augment_and_erasing_equal_timms_transform():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8))
    ours = Augmentation(crop_interpolation="bicubic", rand_augment=POLICY, erasing=0.5)
    _, rand_augment, finish = create_transform(
        32,
        True,
        auto_augment=POLICY,
        interpolation="bicubic",
        re_prob=0.5,
        re_mode="pixel",
        separate=True,
    )
    normalize = finish.transforms[1]
    for seed in range(20):
        seed_cpu_generators(seed)
        expected = finish(rand_augment(picture))
        seed_cpu_generators(seed)
        actual = normalize(make_transform(32, 1, ours)(picture))
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def test_images_depend_on_the_epoch_alone_and_leave_the_generators_be(colours):
    augmentation = Augmentation(rand_augment=POLICY, erasing=0.5, repeats=3)
    data = TaskStreamDataModule(root=colours, num_tasks=1, image_size=16, augmentation=augmentation)
    data.setup()
    [split] = data.stream.splits()

    def epoch(seed):
        seed_cpu_generators(seed)
        [batch] = data.pipeline.loader(split.train, RankInfo(), lambda: 3)
        drawn = random.random(), np.random.rand()
        seed_cpu_generators(seed)
        assert drawn == (random.random(), np.random.rand())
        return batch

    first = epoch(1)
    assert torch.equal(first.inputs, epoch(2).inputs)
    assert not torch.equal(first.inputs[::3], first.inputs[1::3])
    assert torch.equal(first.labels[::3], first.labels[2::3])


def test_an_augmented_pass_at_a_boundary_shows_each_image_once(vit, colours):
    counts = []

    class Counting(cl.BoundaryCallback):
        def on_task_end(self, method, boundary):
            labels = boundary.collect(method.features, "counting", augmented=True)[1]
            counts.extend(labels.bincount().tolist())

    augmentation = Augmentation(flip=0.5, repeats=3)
    data = TaskStreamDataModule(
        root=colours, num_tasks=1, image_size=16, augmentation=augmentation, drop_last=True
    )
    method = cl.NME(str(vit), callbacks={"counting": Counting()})
    cl.StreamTrainer(logger=False, accelerator="cpu").fit(method, data)
    assert counts == [8, 9] * 3


@pytest.mark.parametrize("policy", ["m9", "rand-mx9", "rand-m9.x", ""])
def test_an_unknown_policy_is_refused(policy):
    with pytest.raises(UserError, match="no policy of timm's"):
        Augmentation(rand_augment=policy)
