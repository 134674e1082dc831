"""The invariants of APER, EASE, FeCAM, SD-LoRA and TUNA."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from cl_lightning.methods import ease
from cl_lightning.methods.tuna import method as tuna
from cl_lightning.readouts.mahalanobis import shrunk_correlation
from tests.helpers import checkpoint, logged
from tests.speed_helpers import flags_of

IMAGES = probe_images()


@pytest.fixture
def fit(cli, config):
    """Train three tasks, and return the model and the state after each task."""

    def run(method, *flags, out="run", **changes):
        flags = [*flags_of(method, **changes), *flags, f"--trainer.default_root_dir={out}"]
        cli("fit", "--config", config, *flags).ok()
        model = cl.load_method(out)
        names = [f"task-00{x.index + 1}.ckpt" for x in model.tasks]
        return model, [checkpoint(out, name)["state_dict"] for name in names]

    return run


def unchanged(before, after, *prefixes):
    keys = [key for key in before if key.startswith(prefixes)]
    return keys and all(torch.equal(before[x], after[x][: len(before[x])]) for x in keys)


def by_name(method):
    return method(IMAGES)[:, np.argsort(method.class_names)]


@pytest.mark.slow
def test_aper_is_simplecil_with_a_second_half_that_only_the_first_task_trains(fit):
    (aper, states), (nme, _) = fit(cl.APER), fit(cl.NME, out="nme")
    assert states[0]["adapter.w_up"].any()
    assert unchanged(states[0], states[2], "adapter.", "means")
    assert len(logged("train/epoch")) == 2
    torch.testing.assert_close(aper.classifier.means[:, :32], nme.classifier.means)
    assert not torch.allclose(aper.classifier.means[:, 32:], nme.classifier.means, atol=1e-5)

    regrouped, _ = fit(cl.APER, "--data.num_tasks=2", "--data.first_task_classes=2", out="two")
    torch.testing.assert_close(regrouped(IMAGES), aper(IMAGES), atol=1e-4, rtol=0)
    untrained, _ = fit(cl.APER, lr=1e-12, out="untrained")
    torch.testing.assert_close(untrained(IMAGES), nme(IMAGES), atol=1e-4, rtol=0)


def test_ease_infers_old_prototypes_from_the_classes_measured_under_both_adapters():
    prototypes, owners = (
        torch.randn(4, 3, 5, generator=torch.Generator().manual_seed(0)),
        [0, 1, 1, 2],
    )
    filled = ease.completed(prototypes, owners)
    assert all(
        torch.equal(filled[c, : i + 1], prototypes[c, : i + 1]) for c, i in enumerate(owners)
    )
    torch.testing.assert_close(filled[:3, 2], prototypes[3, 2].expand(3, -1))
    weights = F.cosine_similarity(prototypes[0, 0], prototypes[1:, 0]).softmax(0)
    torch.testing.assert_close(filled[0, 1], weights @ prototypes[1:, 1])
    assert torch.equal(ease.completed(filled, owners), filled)


@pytest.mark.slow
def test_ease_weighs_a_classs_own_adapter_against_the_others(fit):
    method, states = fit(cl.EASE, alpha=0.5, lr=3.0)
    assert unchanged(states[1], states[2], "adapters.")
    assert torch.equal(states[1]["prototypes"][2:], states[2]["prototypes"][2:4, :2])
    assert not torch.equal(states[1]["prototypes"][:2, 1], states[2]["prototypes"][:2, 1])
    under = [cl.cosines(method.adapted(IMAGES, j), method.prototypes[:, j]) for j in range(3)]
    wanted = under[1][:, 2] + 0.5 / 2 * (under[0][:, 2] + under[2][:, 2])
    torch.testing.assert_close(method(IMAGES)[:, 2], wanted)
    method.alpha = 0
    torch.testing.assert_close(method(IMAGES)[:, 4:], under[2][:, 4:])


def fitted(readout, features, labels):
    classes = tuple(labels.unique().tolist())
    readout.begin_task(cl.Task(0, "a", "class", classes, tuple(map(str, classes))), 8)
    readout.fit(features, labels)
    return readout


def test_fecams_distance_is_that_of_the_shrunk_correlations():
    generator = torch.Generator().manual_seed(0)
    features, probes = (torch.randn(n, 8, generator=generator) + 0.5 for n in (11, 20))
    labels = torch.tensor([0] * 5 + [1] * 5 + [2])
    readout = fitted(cl.Mahalanobis(2.0, 0.5), features, labels)

    units = F.normalize(features[:5]).double().numpy()
    sigma, others = np.cov(units.T), ~np.eye(8, dtype=bool)
    sigma += 2 * sigma.diagonal().mean() * np.eye(8) + 0.5 * sigma[others].mean() * others
    correlation = sigma / np.sqrt(np.outer(sigma.diagonal(), sigma.diagonal()))
    np.testing.assert_allclose(shrunk_correlation(torch.tensor(units), 2.0, 0.5), correlation)
    gaps = F.normalize(probes).numpy() - units.mean(0)
    wanted = np.diag(gaps @ np.linalg.inv(correlation) @ gaps.T)
    np.testing.assert_allclose(-readout(probes)[:, 0], wanted, rtol=1e-4)

    torch.testing.assert_close(readout(7 * probes), readout(probes))
    euclidean = -torch.cdist(F.normalize(probes), readout.means).square()
    torch.testing.assert_close(readout(probes)[:, 2], euclidean[:, 2])  # It has one image.
    torch.testing.assert_close(fitted(cl.Mahalanobis(1e8), features, labels)(probes), euclidean)


@pytest.mark.slow
def test_fecam_ignores_the_order_of_tasks_and_can_forget_a_class(fit):
    method, states = fit(cl.FeCAM)
    assert unchanged(states[0], states[2], "classifier.means", "classifier.factors")
    shuffled, _ = fit(cl.FeCAM, "--data.class_order_seed=1", out="shuffled")
    assert shuffled.class_names != method.class_names
    torch.testing.assert_close(by_name(shuffled), by_name(method))
    before = method(IMAGES)
    method.drop_class(0)
    torch.testing.assert_close(method(IMAGES), before[:, 1:])


def test_fecam_refuses_what_it_cannot_do(cli, config, colours, tmp_path):
    cli("fit", "--config", config, *flags_of(cl.FeCAM, gamma_2=2.0)).refused("at most gamma_1")
    (tmp_path / "domains").mkdir()
    for name in "abc":
        (tmp_path / "domains" / name).symlink_to(colours)
    flags = [*flags_of(cl.NME, "domain"), "--data.root=domains", "--trainer.readouts=[mahalanobis]"]
    cli("fit", "--config", config, *flags).refused("Classes recur", "mahalanobis")


@pytest.mark.slow
def test_sd_lora_keeps_old_directions_and_learns_their_magnitudes_anew(fit):
    method, states = fit(cl.SDLoRA, lr=0.02)
    assert unchanged(states[1], states[2], "pairs.", "head.")
    assert (states[2]["magnitudes"] != 0.8).all()

    folded = deepcopy(method.backbone)
    for task, magnitude in enumerate(method.magnitudes):
        for index, block in enumerate(folded.vit.blocks):
            for name, rows in (("q", slice(32)), ("v", slice(64, 96))):
                a, b = (method.pairs[task][f"{x}_{name}"][index] for x in "ab")
                norm = a.norm() * b.norm() if task < 2 else 1
                block.attn.qkv.weight[rows] += magnitude * (a @ b).T / norm
    before = method.features(IMAGES)
    torch.testing.assert_close(folded(IMAGES), before, atol=1e-4, rtol=0)
    method.pairs[0]["b_v"].mul_(5)
    torch.testing.assert_close(method.features(IMAGES), before, atol=1e-4, rtol=0)

    method.begin_task(cl.Task(3, "next", "class", (6,), ("new",)))
    assert method.magnitudes.tolist() == pytest.approx([0.8] * 4)
    assert not method.pairs[3]["b_q"].any()


def test_tunas_merge_takes_the_largest_with_the_sign_of_the_sum():
    adapters = torch.tensor([[1.0, 2, 1], [-3, -3, -1], [1, 2, 0]])
    assert tuna.merged(adapters).tolist() == tuna.merged(adapters.flip(0)).tolist() == [-3, 2, -1]
    assert torch.equal(tuna.merged(adapters[[1, 1]]), adapters[1])


def test_tunas_overlap_compares_the_mean_directions_of_the_output_units():
    ups = torch.tensor([[[3.0, 0], [0, 2]], [[-5, -1], [0, 0]]])[:, None]
    assert tuna.overlap(ups) == 0.5  # |(½, ½) · (−1, 0)|
    assert tuna.overlap(ups[:1]) == 0


@pytest.mark.slow
def test_tuna_adds_the_surest_adapter_to_the_universal_one(fit):
    method, states = fit(cl.TUNA)
    assert unchanged(states[1], states[2], "adapters.", "callbacks.alignment.")
    assert not unchanged(states[1], states[2], "cosine_head.")
    assert len(logged("align/epoch")) == 2 * 2

    shares = [
        method.cosine_logits(method.task_features(IMAGES, x)).softmax(1) for x in method.tasks
    ]
    surest = torch.special.entr(torch.stack(shares)).sum(2).argmin(0)
    wanted = torch.stack(shares)[surest, range(len(IMAGES))] + shares[-1]
    torch.testing.assert_close(method(IMAGES).exp(), wanted)
    method.adapters[0]["w_up"].mul_(1000)
    latest, method.universal = method(IMAGES), "merged"
    assert not torch.allclose(method(IMAGES), latest, atol=1e-2)
    torch.testing.assert_close(method(IMAGES).exp().sum(1), torch.full((len(IMAGES),), 2.0))

    method.begin_task(cl.Task(3, "next", "class", (6,), ("new",)))
    assert torch.equal(method.adapters[3]["w_up"], method.adapters[2]["w_up"])
