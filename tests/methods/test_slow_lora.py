"""SlowLoRA, and its parts on other methods."""

from pathlib import Path

import pytest
import torch

import cl_lightning as cl
from cl_lightning.methods.slow_lora.merged_update import truncated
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
@pytest.mark.parametrize(("merging", "share"), [(".rate=0.4", 0.4), ("=null", 1.0)])
def test_the_fast_weights_sum_all_updates_and_the_slow_ones_follow(fit, merging, share):
    flag = f"--model.callbacks.merging{merging}"
    states = fit(cl.SlowLoRA, "run", flag, "--data.num_tasks=3", merged_rank=6)
    states.append(checkpoint("run", "task-003.ckpt")["state_dict"])
    fast = slow = torch.zeros(())
    for state, own in zip(states, (1.0, share, share), strict=True):
        found = {x: state[f"{x}.a_fc1"] @ state[f"{x}.b_fc1"] for x in ("update", "fast", "slow")}
        assert found["update"].abs().max() > 1e-4
        fast = fast + found["update"]
        slow = slow + own * (fast - slow)
        torch.testing.assert_close((found["fast"], found["slow"]), (fast, slow), atol=1e-7, rtol=0)
        assert not any("backbone" in key or "merged_" in key for key in state)
        assert not state["drift.before"].numel()


@pytest.mark.slow
def test_slow_lora_trains_on_the_fast_weights_and_predicts_with_the_slow(fit):
    fit(cl.SlowLoRA, "run", "--model.lr=0.02")
    method, images = cl.Predictor("run").method, drawn(3, 3, 16, 16).sigmoid().float()
    task = method.tasks[1]
    batch = cl.Batch(images, torch.tensor(task.classes), torch.ones(3), 3)

    def outputs():
        return method.loss(batch, task), method(images)

    for weights, changes in ((method.fast, [True, False]), (method.slow, [False, True])):
        before = outputs()
        weights.load_state_dict({key: 2 * x for key, x in weights.state_dict().items()})
        assert [not torch.equal(*x) for x in zip(before, outputs(), strict=True)] == changes


@pytest.mark.slow
def test_a_task_of_one_class_leaves_the_slow_weights_alone(fit):
    sizes = ["--data.num_tasks=null", "--data.first_task_classes=2", "--data.classes_per_task=3"]
    _, second = fit(cl.SlowLoRA, "run", *sizes)
    third = checkpoint("run", "task-003.ckpt")["state_dict"]
    before, after = (x["slow.a_fc1"] @ x["slow.b_fc1"] for x in (second, third))
    torch.testing.assert_close(after, before, atol=1e-7, rtol=0)


def test_the_attention_scale_is_a_factor_on_the_logits(vit):
    method, plain = cl.SlowLoRA(str(vit), attention_scale=0.1).eval(), cl.SlowLoRA(str(vit)).eval()
    images = drawn(3, 3, 16, 16).sigmoid().float()
    assert not torch.allclose(method.features(images), plain.features(images), atol=1e-4)
    for block in plain.backbone.vit.blocks:
        for tensor in block.attn.qkv.parameters():
            tensor.data[: plain.feature_width] *= 0.1
    torch.testing.assert_close(method.features(images), plain.features(images))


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
