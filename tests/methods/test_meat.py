import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from cl_lightning.contract.tiny import write_colours
from cl_lightning.methods.meat.plot import blacked_out
from tests.forking import forked
from tests.helpers import checkpoint, results
from tests.method_helpers import task
from tests.task_helpers import RECIPE, TASK_METHODS, fit

ARGUMENTS = TASK_METHODS[cl.MEAT]


def begun(vit, **arguments):
    method = cl.MEAT(str(vit), **arguments)
    method.begin_task(task(0, [0, 1], "task"))
    return method


def test_fresh_gates_give_the_plain_feature_without_drawing(vit):
    method, images = begun(vit), probe_images()
    state = torch.get_rng_state()
    features = method.task_features(images, method.tasks[0])
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(features, method.backbone(images), atol=1e-5, rtol=1e-5)


def test_token_masks_are_drawn_for_each_image_and_weight_masks_for_the_batch(vit):
    masks = begun(vit, gamma=0.5).sampled_masks(4)
    assert all(mask.unique().tolist() == [0, 1] for mask in masks.values())
    assert masks["tokens_0"].shape == (4, 16)
    assert len(masks["tokens_0"].unique(dim=0)) > 1
    assert (masks["fc1_0"].shape, masks["fc2_5"].shape) == ((128, 32), (32, 128))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"blocks": (4, 1)}, {"tokens_1", "fc1_1", "fc2_1", "tokens_4", "fc1_4", "fc2_4"}),
        ({"blocks": (2,), "mask_ffn": False}, {"tokens_2"}),
        ({"blocks": (2,), "mask_tokens": False}, {"fc1_2", "fc2_2"}),
    ],
)
def test_layer_subsets_and_single_kinds_train(vit, colours, tmp_path, arguments, names):
    method, _ = fit(cl.MEAT, ARGUMENTS | arguments, vit, colours, tmp_path, scenario="task")
    assert set(method.masks(method.tasks[0])) == names
    assert not all(x.all() for each in method.tasks for x in method.masks(each).values())
    assert (tmp_path / "token_masks.png").exists() == arguments.get("mask_tokens", True)


def test_the_loss_adds_drop_control_to_the_cross_entropy(vit):
    images, targets = probe_images(), torch.full((12, 2), 0.5)
    for arguments, extra in [({}, 0.02), ({"mask_tokens": False}, 0)]:
        method = begun(vit, gumbel_noise=False, **arguments)
        plain = method.cross_entropy(method.backbone(images), targets, method.tasks[0])
        batch = cl.Batch(images, targets, torch.ones(12), 12)
        torch.testing.assert_close(method.loss(batch, method.tasks[0]), plain + extra)


@pytest.mark.slow
def test_gates_flip_but_not_with_the_papers_gamma(vit, colours, tmp_path):
    def shares(arguments, folder):
        _, found = fit(cl.MEAT, arguments, vit, colours, tmp_path / folder, scenario="task")
        return found["diagnostics"]["kept_share"].values()

    for share in shares(ARGUMENTS, "flips"):
        assert max(share["ffn"]) < 1
        assert min(share["tokens"]) < 1
    assert {x for share in shares(RECIPE, "stays") for row in share.values() for x in row} == {1}


def test_masks_change_the_feature_and_survive_packing(vit, colours, tmp_path):
    trained, _ = fit(cl.MEAT, ARGUMENTS, vit, colours, tmp_path, scenario="task")
    method, images = begun(vit), probe_images()
    first = method.tasks[0]
    for keep in method.scratch.parameters():
        keep.normal_(1)
    unpacked = method.task_features(images, first)
    method.packed[first].store(method.masks(first))
    method.scratch = None
    assert torch.equal(method.task_features(images, first), unpacked)
    assert not torch.allclose(unpacked, method.backbone(images), atol=0.01)
    assert not any("scratch" in key for key in trained.learned_state())


@pytest.mark.slow
def test_a_tasks_masks_do_not_depend_on_the_tasks_before_it(vit, tmp_path):
    for index, name in enumerate("abc"):
        write_colours(tmp_path / name, [2 * index, 2 * index + 1])
    specs = [cl.DatasetSpec(name) for name in "abc"]
    data = {"source": "datasets", "scenario": "task", "datasets": specs}
    first, second = (
        fit(cl.MEAT, ARGUMENTS, vit, tmp_path, tmp_path / order, task_order=list(order), **data)[0]
        for order in ("abc", "bac")
    )
    assert torch.equal(first.packed[first.tasks[2]].bits, second.packed[second.tasks[2]].bits)
    assert torch.equal(first.head.weights[2], second.head.weights[2])


@pytest.mark.slow
def test_without_blocks_it_is_the_classifier_baseline(vit, colours, tmp_path):
    meat, _ = fit(cl.MEAT, RECIPE | {"blocks": ()}, vit, colours, tmp_path / "a", scenario="task")
    plain, _ = fit(cl.Classifier, RECIPE, vit, colours, tmp_path / "b", scenario="task")
    # Without hooks on its layers, the last block projects its queries apart, and rounds otherwise.
    torch.testing.assert_close(meat.head.state_dict(), plain.head.state_dict(), atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("backbone", "bits"),
    [("deit-tiny", 3_541_296), ("deit-small", 14_158_128), ("t2t-vit-12", 3_148_080)],
)
def test_the_papers_backbones_store_the_stated_bits(backbone, bits):
    assert begun(f"{backbone}:random").diagnostics()["mask_bytes"] == bits // 8


@pytest.mark.slow
@pytest.mark.draws
def test_a_finished_deit_tiny_task_adds_under_half_a_megabyte():
    root = write_colours(Path("four"), range(4), train_images=1)
    flags = ["--model.backbone=deit-tiny:random", "--model.epochs=1", "--data.num_workers=0"]
    flags += ["--data.source=folder", f"--data.root={root}", "--data.num_tasks=2"]
    flags += ["--data.max_test_images_per_class=1", "--trainer.logger=false"]
    forked("fit", "-c", "meat_deit_tiny", *flags, "--trainer.default_root_dir=run").ok()
    first, second = (Path(f"run/task-00{t}.ckpt").stat().st_size for t in (1, 2))
    assert 442_662 < second - first - 2 * 193 * 4 < 460_000
    assert checkpoint()["preprocessing"]["image_size"] == 224
    assert results()["forgetting"] == 0
    for name in ("token_masks", "kept_share"):
        assert Image.open(io.BytesIO(Path(f"run/{name}.png").read_bytes())).width > 500


def test_a_picture_blacks_out_the_dropped_patches_row_by_row():
    picture = blacked_out(np.ones((3, 4, 4)), np.array([[True, False], [True, True]]), patch=2)
    assert picture[..., 0].tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [1] * 4, [1] * 4]
