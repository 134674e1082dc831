"""RanPAC, SLCA and InfLoRA, and every callback on every method."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

import cl_lightning as cl
from cl_lightning.contract.tiny import write_colours
from cl_lightning.methods.inflora import subspaces
from cl_lightning.nn.head import normalized_logits
from cl_lightning.nn.statistics import JITTER
from cl_lightning.readouts import ridge
from tests.helpers import checkpoint, results
from tests.shipped import SETTINGS, UNTRAINED
from tests.speed_helpers import flags_of


@pytest.mark.parametrize(("tasks", "order"), [(1, None), (3, None), (3, 1), (6, 2)])
def test_ranpac_without_adaptation_is_regression_on_all_data(cli, config, colours, tasks, order):
    flags = [f"--data.num_tasks={tasks}", f"--data.class_order_seed={order or 'null'}"]
    cli("fit", "--config", config, *flags_of(cl.RanPAC, adapt=False, ridge=50.0), *flags).ok()
    predictor = cl.Predictor("run")
    method, names = predictor.method, predictor.class_names
    assert (names == sorted(names)) == (order is None)

    def hidden(split):
        files = sorted(colours.glob(f"{split}/*/*.png"))
        images = torch.stack([predictor.prepare(file) for file in files])
        features = (
            method.backbone(images).double().numpy() @ method.classifier.projection.double().numpy()
        )
        return images, np.maximum(features, 0), [[x.parent.name == y for y in names] for x in files]

    _, inputs, targets = hidden("train")
    images, held_out, _ = hidden("test")
    wanted = (
        Ridge(50.0, fit_intercept=False).fit(inputs, np.array(targets, float)).predict(held_out)
    )
    np.testing.assert_allclose(method(images), wanted, atol=1e-4)


@pytest.mark.parametrize("width", [30, 60])
def test_the_ridge_with_the_least_held_out_error_is_chosen(width):
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(50, width))
    targets = 0.2 * inputs @ generator.normal(size=(width, 3)) + generator.normal(size=(50, 3))

    def error(strength):
        model = Ridge(strength, fit_intercept=False).fit(inputs[:40], targets[:40])
        return np.square(model.predict(inputs[40:]) - targets[40:]).sum()

    chosen = ridge.best_ridge(torch.tensor(inputs), torch.tensor(targets))
    assert 1 <= chosen == min(ridge.RIDGES, key=error) <= 100


@pytest.mark.parametrize("width", [20, 200])
@pytest.mark.parametrize("rank", [0, 1, 5])
@pytest.mark.parametrize("scale", [1, 1e4])
def test_rounding_does_not_choose_the_ridge_of_dependent_features(width, rank, scale):
    generator = torch.Generator().manual_seed(rank)
    normal = partial(torch.randn, dtype=torch.float64, generator=generator)
    inputs, basis = scale * normal(50, max(rank, 1)) * bool(rank), normal(width, width)
    targets = inputs.sum(1, keepdim=True) / scale + normal(50, 3)
    turned = inputs @ torch.linalg.qr(basis).Q[: inputs.shape[1]]
    assert ridge.best_ridge(turned, targets) == ridge.best_ridge(inputs, targets)


def test_only_ranpacs_first_task_adapts(cli, config):
    cli("fit", "--config", config, *flags_of(cl.RanPAC, ridge=None)).ok()
    first, last = (checkpoint(name=x)["state_dict"] for x in ("task-001.ckpt", "last.ckpt"))
    assert first["adapter.w_up"].any()
    assert torch.equal(first["adapter.w_up"], last["adapter.w_up"])
    assert results()["diagnostics"]["ridge"] == pytest.approx(
        float(last["classifier.chosen_ridge"]), 1e-5
    )


def test_logits_are_divided_by_the_mean_norm_of_their_blocks():
    found = normalized_logits(torch.tensor([[3.0, 4.0, -1.0]]), [2, 1])
    torch.testing.assert_close(found, torch.tensor([[1.0, 4 / 3, -1 / 3]]))


@pytest.mark.slow
def test_slca_aligns_anew_after_each_task_and_trains_as_if_it_did_not(cli, config):
    fit = ["fit", "--config", config, *flags_of(cl.SLCA)]
    cli(*fit).ok()
    cli(*fit, "--model.callbacks.alignment=null", "--trainer.default_root_dir=plain").ok()
    aligned, plain = (checkpoint(x)["state_dict"] for x in ("run", "plain"))
    rows = [torch.cat([x[f"head.weights.{task}"] for task in range(3)]) for x in (aligned, plain)]
    assert not torch.allclose(*rows)
    assert torch.equal(aligned["callbacks.alignment.kept_head.unaligned"][:, :-1], rows[1])
    assert all(torch.equal(aligned[key], x) for key, x in plain.items() if "backbone" in key)

    method = cl.load_method("run")
    [stage] = method.added_stages(method.tasks[-1])
    statistics = method.callbacks["alignment"].statistics
    statistics.scales.zero_()
    features, labels = next(iter(stage.data.draw(torch.Generator())))
    shrunk = torch.tensor([0.9 + 0.1 * task / 3 for task in (1, 1, 2, 2, 3, 3)])[:, None]
    torch.testing.assert_close(features, (statistics.means * shrunk)[labels])


def test_the_projector_grows_by_the_fewest_directions():
    moments, used = (
        torch.diag(torch.tensor([4.0, 3, 2, 1])),
        torch.diag(torch.tensor([0.0, 1, 0, 0])),
    )
    # The squares are 16, 9, 4 and 1 of 30.
    for threshold, diagonal in {0.25: [0, 1, 0, 0], 0.8: [1, 1, 0, 0], 0.9: [1, 1, 1, 0]}.items():
        assert subspaces.enlarged(moments, used, threshold).diagonal().tolist() == diagonal
    assert subspaces.free_directions(moments, used, 2).tolist() == [[1, 0, 0, 0], [0, 0, 1, 0]]


def test_infloras_update_leaves_the_directions_of_old_tasks_alone(cli, config):
    cli("fit", "--config", config, *flags_of(cl.InfLoRA)).ok()
    first, second = (checkpoint(name=f"task-00{x}.ckpt")["state_dict"] for x in (1, 2))
    update = second["merged"] - first["merged"]
    assert torch.linalg.matrix_rank(update, rtol=1e-4).tolist() == [2] * 6
    assert (update @ first["used"]).abs().max() < 1e-4 * update.abs().max()
    assert (first["merged"] @ first["used"]).abs().max() > 0.1 * first["merged"].abs().max()
    assert min(results()["diagnostics"]["used_directions"]) > 0


@pytest.mark.parametrize("scenario", ["class", "domain"])
def test_the_discriminant_is_that_of_all_data_at_once(cli, config, colours, scenario):
    root = colours
    if scenario == "domain":
        for index in range(3):
            write_colours((root := Path("domains")) / str(index), brightness=0.9 - 0.2 * index)
    flags = [*flags_of(cl.LinearProbe, scenario), f"--data.root={root}"]
    cli("fit", "--config", config, *flags, "--config=overlays/discriminant").ok()
    predictor, files = cl.Predictor("run"), sorted(root.glob("**/train/*/*.png"))
    images = torch.stack([predictor.prepare(file) for file in files])
    features, labels = predictor.method.backbone(images).double(), [x.parent.name for x in files]
    # Their (1 − s) Σ + s · mean variance · I, with divisor n, is ours up to a factor at s = 1/2.
    theirs = LinearDiscriminantAnalysis("lsqr", shrinkage=0.5).fit(features.numpy(), labels)
    covariance = 2 * len(files) / (len(files) - 6) * theirs.covariance_ + JITTER * np.eye(32)
    weights = np.linalg.solve(covariance, theirs.means_.T)
    wanted = features.numpy() @ weights - np.diag(theirs.means_ @ weights) / 2
    np.testing.assert_allclose(predictor.method(images), wanted, atol=1e-4 * abs(wanted).max())


CALLBACKS = {
    "ClassifierAlignment": "{epochs: 1, statistics: variance}",
    "CosineAlignment": "{epochs: 1}",
    "CompositionalInit": "{}",
    "LinearDiscriminant": "{}",
    "TaskInference": "{epochs: 1, image_epochs: 1, statistics: variance}",
    "PromptFusion": "{}",
    "GroupRefinement": "{}",
}
HEADLESS = {*UNTRAINED, cl.ESN, cl.RanPAC, cl.APER, cl.EASE, cl.TUNA, cl.SlowLoRA}
WORKS_ON = {
    "ClassifierAlignment": set(SETTINGS) - HEADLESS,
    "CompositionalInit": set(SETTINGS) - HEADLESS,
    "LinearDiscriminant": set(SETTINGS) - HEADLESS,
    "TaskInference": {cl.DualPrompt, cl.SPromptPlusPlus, cl.HiDePrompt},
    "CosineAlignment": {cl.TUNA},
    "PromptFusion": {cl.EvoPrompt},
    "GroupRefinement": {cl.AdaPromptCL},
}


@pytest.mark.slow
@pytest.mark.parametrize("method", SETTINGS)
def test_each_callback_works_on_a_method_or_is_refused_by_name(cli, config, method):
    own = {type(x).__name__ for x in method.default_callbacks().values()}
    fit = ["fit", "--config", config, *flags_of(method), "--data.num_tasks=2", "--data.online=true"]
    fitting = []
    for name, arguments in CALLBACKS.items():
        flag = f"--model.callbacks.{name}={{class_path: {name}, init_args: {arguments}}}"
        if method not in WORKS_ON[name]:
            cli(*fit, flag).refused(name, method.__name__)
        elif name not in own:
            fitting.append((name, flag))
    assert not Path("run").exists()
    cli(*fit, *(flag for _, flag in fitting)).ok()
    state = checkpoint()["state_dict"]
    for name, _ in fitting:
        assert any(x.any() for key, x in state.items() if key.startswith(f"callbacks.{name}."))


@pytest.mark.slow
def test_slca_can_start_from_a_fresh_final_norm(cli, config, vit):
    weights = safetensors.torch.load_file(vit / "model.safetensors")
    weights["norm.weight"] += 2
    shutil.copytree(vit, "vit")
    safetensors.torch.save_file(weights, "vit/model.safetensors")
    fit = ["fit", "--config", config, *flags_of(cl.SLCA), "--model.backbone=vit"]
    for fresh, scale in ((False, 3), (True, 1)):
        cli(*fit, f"--model.fresh_norm={fresh}", f"--trainer.default_root_dir={scale}").ok()
        norm = cl.load_method(str(scale)).backbone.vit.norm
        assert 0 < (norm.weight - scale).abs().max() < 0.2
        assert norm.eps == (1e-5 if fresh else 1e-6)
