"""Cached features save passes, and change no result."""

import copy
import pickle
import shutil
from pathlib import Path

import pytest
import torch

import cl_lightning as cl
from cl_lightning.backbone import linear
from cl_lightning.backbone.cache import FeatureCache
from cl_lightning.backbone.execution import Execution
from cl_lightning.backbone.loading.names import load_backbone
from cl_lightning.core.keyed_images import KeyedImages
from tests.custom import fault
from tests.forking import forked
from tests.helpers import assert_same_run, checkpoint, results
from tests.speed_helpers import HEADLINE, PLAIN, counted_passes, flags_of, queries

TRAIN, TEST = 51, 30
OFF = ["--trainer.cache_megabytes=0", "--trainer.default_root_dir=off"]
OTHERS = [cl.DualPrompt, cl.SPromptPlusPlus, cl.SiPrompts, cl.NME, cl.Piggyback, cl.AdaptorBert]


def with_and_without(cli, *arguments):
    """Return the backbone's passes in the runs `run` and `off`."""
    found = []
    for extra in ([], OFF):
        with counted_passes() as passes:
            cli("fit", *arguments, "--trainer.novelty=false", *extra).ok()
        found.append(passes)
    return found


def assert_same_results(tolerance=0):
    on, off = (checkpoint(run) for run in ("run", "off"))
    assert on.keys() == off.keys()
    torch.testing.assert_close(on["state_dict"], off["state_dict"], atol=tolerance, rtol=tolerance)
    on, off = results("run"), results("off")
    assert on["accuracy_matrix"] == off["accuracy_matrix"]
    key = "diagnostics_per_task"
    torch.testing.assert_close(on[key], off[key], atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", [*HEADLINE, *OTHERS, cl.RanPAC])
def test_the_cache_saves_passes_and_leaves_the_results_unchanged(cli, config, method):
    on, off = with_and_without(cli, "--config", config, *flags_of(method))
    assert sum(x[0] for x in on) <= sum(x[0] for x in off) - TEST // 3
    assert_same_results()


def test_without_augmentation_each_image_has_one_query(cli, config):
    on, off = with_and_without(cli, "--config", config, *flags_of(cl.DualPrompt), PLAIN)
    assert (queries(on), queries(off)) == (TRAIN + TEST, 3 * TRAIN + 2 * TEST)
    assert_same_results(tolerance=1e-4)


def test_evaluation_under_frozen_masks_grows_linearly(cli, config):
    on, off = with_and_without(cli, "--config", config, *flags_of(cl.MEAT))
    assert [sum(x[0] for x in passes if not x[1]) for passes in (on, off)] == [TEST, 2 * TEST]


def test_frozen_weights_are_rounded_once_which_changes_nothing(cli, config, monkeypatch):
    multiply, seen = linear.linear, {"run": set(), "off": set()}

    def noting(inputs, weight, bias):
        seen["off" if Path("off").exists() else "run"].add(weight.dtype)
        return multiply(inputs, weight, bias)

    monkeypatch.setattr(linear, "linear", noting)
    flags = [*flags_of(cl.DualPrompt), "--trainer.precision=bf16-mixed"]
    with_and_without(cli, "--config", config, *flags)
    assert seen == {"run": {torch.bfloat16}, "off": {torch.float32}}
    assert_same_results()


def test_features_are_kept_by_the_pixels_and_not_by_the_file(cli, config, colours):
    for domain in "ab":
        shutil.copytree(colours, f"twice/{domain}")
    flags = ["--model=NME", "--data.root=twice", "--data.scenario=domain", "--data.num_tasks=2"]
    on, _ = with_and_without(cli, "--config", config, *flags)
    assert queries(on) == TRAIN + TEST


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        flags_of(cl.FineTuning),
        [*flags_of(cl.LinearProbe, train_final_norm=True)],
        [*flags_of(cl.NME), "--model.callbacks.edit=tests.custom.EditsBackbone"],
        [*flags_of(cl.SPromptPlusPlus), "--model.callbacks.edit=tests.custom.EditsPrompts"],
        [
            *flags_of(cl.VPT),
            "--model.callbacks.edit=tests.custom.EditsBackbone",
            "--trainer.precision=bf16-mixed",
        ],
    ],
)
def test_features_do_not_outlive_their_weights_or_prompts(cli, config, flags):
    with_and_without(cli, "--config", config, *flags, "--trainer.stability_gap_every_n_steps=4")
    assert_same_results()


@pytest.mark.slow
def test_a_resumed_run_with_an_empty_cache_is_bit_identical(cli, config):
    fit = ["fit", "--config", config, *flags_of(cl.SPromptPlusPlus), PLAIN]
    assert forked(*fit, fault(22, "SIGKILL")).status == -9
    cli(*fit).ok()
    cli(*fit, "--trainer.default_root_dir=unbroken").ok()
    assert_same_run("run", "unbroken")


def test_the_cache_is_bounded_and_forgets_what_is_not_asked_for():
    cache, calls = FeatureCache(max_bytes=20_000), []

    def ask(name, recurring=True):
        def compute(rows):
            calls.append(name)
            return torch.full((1, 1000), float(name))

        return cache.get([name], compute, recurring)[0]

    assert [int(ask(x)[0]) for x in [*range(5)] * 2] == [*range(5)] * 2
    assert calls == [0, 1, 2, 3, 4, 3, 4]
    assert 0 < cache.bytes <= 20_000
    cache.sweep()
    ask(0), ask(1, recurring=False)
    cache.sweep()
    calls.clear()
    ask(0), ask(1), ask(2)
    assert calls == [1, 2]


@pytest.fixture
def backbone(vit):
    """A backbone in the middle of a pass."""
    backbone, execution = load_backbone(str(vit)), Execution(2**20)
    with execution.running(backbone), torch.no_grad():
        execution.begin_pass(backbone)
        yield backbone


def test_neither_changed_images_nor_changed_features_are_served(backbone):
    images = KeyedImages.wrap(torch.rand(2, 3, 16, 16), ["a", "b"])
    for _ in range(2):
        backbone.raw_class_token(images).zero_()
    torch.testing.assert_close(backbone(images), backbone(images.clone()))
    assert backbone.execution.cache.computed == 2
    torch.testing.assert_close(backbone(images.mul_(0.5)), backbone(images.clone()))


def test_a_batchs_keys_serve_neither_a_copy_of_it_nor_a_copy_of_the_backbone(backbone):
    images = KeyedImages.wrap(torch.rand(2, 3, 16, 16), queries=torch.zeros(2, backbone.width))
    assert not backbone.raw_class_token(images).any()
    assert copy.deepcopy(backbone).raw_class_token(images).all()
    for other in (copy.deepcopy(images), pickle.loads(pickle.dumps(images)), images.flip(0)):
        assert type(other) is torch.Tensor


@pytest.mark.parametrize(
    "change",
    [
        lambda mlp: setattr(mlp.fc1, "weight", torch.nn.Parameter(-mlp.fc1.weight, False)),
        lambda mlp: setattr(mlp, "act", torch.nn.Tanh()),
        lambda mlp: mlp.act.register_forward_hook(lambda layer, inputs, output: -output),
    ],
)
def test_what_is_replaced_or_hooked_within_a_pass_is_seen(backbone, change):
    images = KeyedImages.wrap(torch.rand(2, 3, 16, 16), ["a", "b"])
    before = backbone(images)
    change(backbone.vit.blocks[0].mlp)
    assert not torch.equal(backbone(images), before)
    torch.testing.assert_close(backbone(images), backbone(images.clone()))


@pytest.mark.parametrize("factor", [-1, 2, 1.001])
def test_a_write_to_data_between_passes_is_seen(backbone, factor):
    cache = backbone.execution.cache
    assert not cache.check_weights(backbone)
    backbone.vit.blocks[0].mlp.fc1.weight.data.mul_(factor)
    assert cache.check_weights(backbone)
