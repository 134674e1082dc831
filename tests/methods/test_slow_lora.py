"""SlowLoRA, and its parts on other methods."""

from pathlib import Path

import pytest
import torch

import cl_lightning as cl
from cl_lightning.nn.merged_update import truncated
from cl_lightning.readouts.drift import drift_map
from tests.helpers import checkpoint, logged, results
from tests.speed_helpers import flags_of


def drawn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@pytest.fixture
def fit(cli, config):
    def run(method, out, *flags, **changes):
        flags = [*flags_of(method, **changes), *flags, f"--trainer.default_root_dir={out}"]
        cli("fit", "--config", config, "--data.num_tasks=2", *flags).ok()
        return [checkpoint(out, f"task-00{x}.ckpt")["state_dict"] for x in (1, 2)]

    return run


def test_the_drift_map_finds_a_linear_change_and_leaves_unseen_directions_alone():
    x, q = drawn(20, 4), drawn(4, 4, seed=1)
    torch.testing.assert_close(drift_map(x, x, 3.0), torch.eye(4).double())
    torch.testing.assert_close(drift_map(x, x @ q, 1e-9), q)
    torch.testing.assert_close(drift_map(50 * x, 50 * x @ q, 2.0), drift_map(x, x @ q, 2.0))
    x[:, 3] = 0
    assert drift_map(x, x @ q, 1.0)[3].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("kind", [cl.Means, cl.Discriminant])
def test_a_moved_readout_is_the_one_of_moved_features(kind):
    features, matrix, probes = (
        drawn(30, 4).float(),
        drawn(4, 4, seed=1).float(),
        drawn(5, 4, seed=2),
    )
    moved, direct = kind(), kind()
    for readout, own in ((moved, features), (direct, features @ matrix)):
        readout.begin_task(cl.Task(0, "a", "class", (0, 1, 2), tuple("xyz")), 4)
        readout.fit(own, torch.arange(30) % 3)
    moved.move(matrix)
    torch.testing.assert_close(moved(probes), direct(probes))


def test_a_readout_that_cannot_move_says_so():
    with pytest.raises(cl.UserError, match="Ridge cannot follow"):
        cl.Ridge().move(torch.eye(2))


@pytest.mark.parametrize("rank", [2, 4, 9])
def test_truncation_gives_the_nearest_product_of_a_rank(rank):
    down, up = drawn(2, 6, 4), drawn(2, 4, 7, seed=1)
    u, s, vh = torch.linalg.svd(down @ up, full_matrices=False)
    a, b = truncated(down, up, rank)
    assert (a.shape, b.shape) == ((2, 6, rank), (2, rank, 7))
    torch.testing.assert_close(a @ b, (u[..., :rank] * s[:, None, :rank] @ vh[:, :rank]).float())
    torch.testing.assert_close(truncated(-down, -up, rank), (a, b))


@pytest.mark.slow
def test_slow_lora_merges_the_first_task_whole_and_a_share_of_later_ones(fit):
    def updates(rate):
        states = fit(cl.SlowLoRA, rate, f"--model.callbacks.merging.rate={rate}", merged_rank=4)
        assert not any("backbone" in key or "merged_" in key for key in states[1])
        assert not states[1]["update.b_fc1"].any()
        assert not states[1]["drift.before"].numel()
        return [x["merged.a_fc1"] @ x["merged.b_fc1"] for x in states]

    (first, whole), (same, damped) = updates("1.0"), updates("0.25")
    assert torch.equal(first, same)
    assert min(first.abs().max(), (whole - first).abs().max()) > 1e-4
    torch.testing.assert_close(damped - first, 0.25 * (whole - first), atol=1e-7, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "flags"),
    [
        (cl.SlowLoRA, ["--model.lr=0.02", "--model.drift_ridge=0.5"]),
        (cl.VPT, ["--config=overlays/discriminant", "--model.callbacks.tap.drift_ridge=0.5"]),
    ],
)
def test_old_means_follow_the_drift_of_the_new_tasks_images(fit, colours, method, flags):
    states = fit(method, "run", *flags)
    [old], [new] = ([x[:3] for key, x in y.items() if key.endswith("means")] for y in states)
    models = [cl.Predictor(f"run/task-00{x}.ckpt") for x in (1, 2)]
    images = torch.stack([*map(models[0].prepare, colours.glob("train/class0[345]/*.png"))])
    matrix = drift_map(*(x.method.features(images) for x in models), 0.5)
    assert not torch.allclose(old, new, atol=1e-2)
    torch.testing.assert_close(new, old @ matrix.float(), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_damped_merging_serves_any_tuned_parameters(fit):
    first, whole = fit(cl.FineTuning, "whole")
    flag = "--model.callbacks.merging={class_path: DampedMerging, rate: 0.25}"
    _, damped = fit(cl.FineTuning, "damped", flag)
    key = "backbone.vit.blocks.0.mlp.fc1.weight"
    assert not torch.allclose(first[key], whole[key], atol=1e-4)
    torch.testing.assert_close(damped[key], first[key].lerp(whole[key], 0.25))
    assert torch.equal(damped["head.weights.1"], whole["head.weights.1"])


@pytest.mark.slow
def test_damped_merging_serves_a_method_that_is_told_the_task(fit):
    first, whole = fit(cl.TaskFineTuning, "whole")
    _, damped = fit(cl.TaskFineTuning, "damped", "--model.callbacks.merging=DampedMerging")
    key = "backbone.vit.blocks.0.mlp.fc1.weight"
    assert not torch.allclose(first[key], whole[key], atol=1e-5)
    torch.testing.assert_close(damped[key], first[key].lerp(whole[key], 0.3))


@pytest.mark.slow
def test_alignment_can_mend_the_head_of_a_single_short_task(cli, config):
    flags = [*flags_of(cl.HiDePrompt, epochs=1, head_lr=1e-6), "--data.num_tasks=1"]
    for switch in ("false", "true"):
        own = [
            f"--model.callbacks.tap.first_task={switch}",
            f"--trainer.default_root_dir=a{switch}",
        ]
        cli("fit", "--config", config, *flags, *own).ok()
    assert logged("align/epoch", "atrue")
    assert not logged("align/epoch", "afalse")
    assert (
        results("afalse")["final_average_accuracy"]
        < 50
        < results("atrue")["final_average_accuracy"]
    )


def test_damped_merging_refuses_a_method_that_tunes_nothing(cli, config):
    flags = [*flags_of(cl.LinearProbe), "--model.callbacks.merging=DampedMerging"]
    cli("fit", "--config", config, *flags).refused("nothing to damp", "LinearProbe")
    assert not list(Path("run").glob("[!.]*"))


@pytest.mark.slow
def test_a_discriminant_that_restarts_leaves_training_as_it_was(fit):
    _, plain = fit(cl.EvoPrompt, "plain", "--model.callbacks.cci=null")
    _, state = fit(
        cl.EvoPrompt,
        "plus",
        "--model.callbacks.cci=null",
        "--config=overlays/discriminant",
        "--model.callbacks.tap.restart=true",
    )
    assert torch.equal(state["memory.values"], plain["memory.values"])
    assert not torch.allclose(state["head.weights.0"], plain["head.weights.0"])
    rows = torch.cat([plain[f"head.weights.{task}"] for task in range(2)])
    assert torch.equal(state["callbacks.tap.kept_head.unaligned"][:, :-1], rows)
