import numpy as np
import pytest
import torch
import torch.nn.functional as F

import cl_lightning as cl
from cl_lightning.contract.job import probe_images
from cl_lightning.readouts.mahalanobis import shrunk_correlation
from tests.method_helpers import unchanged
from tests.speed_helpers import flags_of

IMAGES = probe_images()


def by_name(method):
    return method(IMAGES)[:, np.argsort(method.class_names)]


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
def test_fecam_ignores_the_order_of_tasks_and_can_forget_a_class(fit_tasks):
    method, states = fit_tasks(cl.FeCAM)
    assert unchanged(states[0], states[2], "classifier.means", "classifier.factors")
    shuffled, _ = fit_tasks(cl.FeCAM, "--data.class_order_seed=1", out="shuffled")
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
