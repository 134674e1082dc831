from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_lightning import Augmentation, ImageSource, LabelledImage, TaskStreamDataModule, UserError
from cl_lightning.contract.tiny import write_colours
from cl_lightning.data.loading import RankInfo
from cl_lightning.data.streams.cutting import number_tasks, split_hash, task_sizes


class Numbered(ImageSource):
    def __init__(self, sizes):
        self.sizes = sizes

    def images(self, root):
        for label, size in enumerate(self.sizes):
            for number in range(size):
                yield LabelledImage(np.array([[label, number]], np.uint8), f"c{label}")


def stream_over(sizes, **options):
    """Set up a stream over classes of these sizes, from a source with no test split."""
    data = TaskStreamDataModule(Numbered(sizes), **options)
    data.setup()
    return data.stream.tasks


def all_keys(task_samples, role):
    return [sample.key for task in task_samples for sample in getattr(task, role)]


@given(
    sizes=st.lists(st.integers(1, 12), min_size=1, max_size=9),
    order=st.none() | st.integers(0, 9),
    draw=st.data(),
)
def test_no_image_is_lost_doubled_or_in_two_splits(sizes, order, draw):
    options = {"num_tasks": draw.draw(st.integers(1, len(sizes))), "class_order_seed": order}
    task_samples = stream_over(sizes, **options)
    train, test = all_keys(task_samples, "train"), all_keys(task_samples, "evaluation")
    assert len(train + test) == len(set(train + test)) == sum(sizes)
    splits = number_tasks(task_samples, "class")
    assert [label for x in splits for label in x.task.classes] == list(range(len(sizes)))
    for split in splits:
        assert {label for _, label in split.train} == set(split.task.classes)

    tuning = stream_over(sizes, validation_fraction=0.3, **options)
    assert sorted(all_keys(tuning, "train") + all_keys(tuning, "evaluation")) == sorted(train)


def test_sizes_of_tasks():
    assert task_sizes(100, 10, None) == [10] * 10
    assert task_sizes(11, 3, None) == [4, 4, 3]
    assert task_sizes(100, 6, 50) == [50] + [10] * 5
    assert task_sizes(4, 1, 4) == [4]
    for tasks, first in ((3, 9), (1, 5), (2, 11)):
        with pytest.raises(UserError, match="first_task_classes"):
            task_sizes(10, tasks, first)
    with pytest.raises(UserError, match="only 2 classes: c0, c1"):
        stream_over([3, 3], num_tasks=3)


def test_the_class_order_follows_its_seed():
    def order(seed):
        return stream_over([2] * 8, num_tasks=1, class_order_seed=seed)[0].class_names

    assert order(None) == tuple(f"c{index}" for index in range(8))
    assert order(0) == order(0)
    assert len({tuple(order(seed)) for seed in (None, 0, 1)}) == 3


def test_caps_and_the_split_seed():
    caps = {"num_tasks": 1, "max_images_per_class": 5, "max_test_images_per_class": 2}
    [task] = task_samples = stream_over([20, 4], **caps)
    assert Counter(x.class_name for x in task.train) == {"c0": 5, "c1": 3}
    assert Counter(x.class_name for x in task.evaluation) == {"c0": 2, "c1": 1}
    assert split_hash(task_samples) == split_hash(stream_over([20, 4], **caps))
    assert split_hash(task_samples) != split_hash(stream_over([20, 4], split_seed=1, **caps))


def test_domains_share_labels_and_tasks_do_not(tmp_path):
    write_colours(tmp_path / "photo", [0, 1])
    write_colours(tmp_path / "sketch", [1, 2])
    tasks = {}
    for scenario in ("domain", "task"):
        data = TaskStreamDataModule(root=tmp_path, scenario=scenario)
        tasks[scenario] = [split.task for split in number_tasks(data.stream.tasks, scenario)]
    assert [(x.name, x.classes) for x in tasks["domain"]] == [("photo", (0, 1)), ("sketch", (1, 2))]
    assert tasks["task"][1].classes == (2, 3)
    assert tasks["task"][1].class_names == ("sketch/class01", "sketch/class02")


def test_a_known_class_cannot_come_again_as_a_new_one():
    task_samples = stream_over([2, 2], num_tasks=1)
    with pytest.raises(UserError, match="knows these classes already: c0, c1"):
        number_tasks(task_samples, "class", [number_tasks(task_samples, "class")[0].task])


def test_unreadable_images_are_all_named_or_skipped(tmp_path):
    root = write_colours(tmp_path, [0, 1])
    (root / "train/class00/0.png").write_bytes(b"")
    (root / "test/class01/phone.HEIC").write_bytes(b"ftypheic")
    with pytest.raises(UserError, match=r"(?s)2 image.*skip_unreadable.*0\.png.*phone\.HEIC"):
        TaskStreamDataModule(root=root, num_tasks=1).setup()
    data = TaskStreamDataModule(root=root, num_tasks=1, skip_unreadable=True)
    [task] = data.stream.tasks
    assert (data.stream.skipped_images, len(task.train), len(task.evaluation)) == (2, 16, 10)
    # Tuning never opens a test image.
    (root / "train/class00/0.png").unlink()
    TaskStreamDataModule(root=root, num_tasks=1, validation_fraction=0.2).setup()


@pytest.mark.parametrize("world_size", [2, 3, 7])
def test_ranks_together_get_the_batches_of_one_process(colours, world_size):
    augmentation = Augmentation(min_crop_area=0.2, color_jitter=0.5)
    data = TaskStreamDataModule(
        root=colours, num_tasks=3, image_size=8, batch_size=5, augmentation=augmentation
    )
    data.setup()
    images = data.stream.splits()[0].train
    whole = list(data.pipeline.loader(images, RankInfo(), lambda: 7))
    assert [batch.global_size for batch in whole] == [5, 5, 5, 2]
    assert not torch.equal(
        whole[0].inputs, next(iter(data.pipeline.loader(images, RankInfo(), lambda: 8))).inputs
    )
    for rank in range(world_size):
        shares = data.pipeline.loader(images, RankInfo(rank, world_size), lambda: 7)
        for batch, share in zip(whole, shares, strict=True):
            assert len(share.inputs) > 0
            assert torch.equal(share.inputs[share.weights == 1], batch.inputs[rank::world_size])
