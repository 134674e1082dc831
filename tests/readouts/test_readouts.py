"""Each readout against scikit-learn, or against its definition."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

import cl_lightning as cl
from tests.method_helpers import GivenBoundary, task

#: Class 1 returns in the second task, with another mean.
TASKS = [task(0, [0, 1, 2]), task(1, [1, 3, 4])]


def learned(readout):
    """Return the readout after both tasks, with all their features and labels."""
    torch.manual_seed(0)
    seen = []
    for own in TASKS:
        labels = torch.tensor(own.classes).repeat(20 + own.index)
        features = 3 * F.one_hot(labels, 6) + 0.6 * torch.randn(len(labels), 6) + 0.2 * own.index
        readout.begin_task(own, 6)
        readout.learn(GivenBoundary(own), features, labels)
        seen.append((features, labels))
    return readout, *map(torch.cat, zip(*seen, strict=True))


def test_means_are_those_of_all_images_of_a_class():
    readout, features, labels = learned(cl.Means())
    means = torch.stack([features[labels == x].mean(0) for x in range(5)])
    wanted = -torch.cdist(F.normalize(features), F.normalize(means))
    torch.testing.assert_close(readout(features), wanted, atol=1e-4, rtol=0)


def test_the_discriminant_is_that_of_all_tasks_at_once():
    readout, features, labels = learned(cl.Discriminant(shrinkage=0.3))
    theirs = LinearDiscriminantAnalysis(store_covariance=True).fit(features, labels)
    covariance = theirs.covariance_ * len(labels) / (len(labels) - 5)
    covariance += (0.3 * covariance.diagonal().mean() + 1e-4) * np.eye(6)
    weights = np.linalg.solve(covariance, theirs.means_.T)
    wanted = features.numpy() @ weights - np.diag(theirs.means_ @ weights) / 2
    assert readout(features).numpy() == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("size", [None, 20])
def test_ridge_is_that_of_all_tasks_at_once(size):
    readout, features, labels = learned(cl.Ridge(size, ridge=7.0))
    hidden = (features @ readout.projection).relu() if size else features
    wanted = Ridge(7.0, fit_intercept=False).fit(hidden, F.one_hot(labels)).predict(hidden)
    assert readout(features).numpy() == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("statistics", ["multi_centroid", "covariance", "variance"])
def test_alignment_tells_old_classes_from_new_ones_that_they_never_met(statistics):
    readout, features, labels = learned(cl.GaussianAlignment(statistics, 2, epochs=5, lr=0.1))
    assert (readout(features).argmax(1) == labels).float().mean() > 0.95


@pytest.mark.parametrize("kind", [cl.Means, cl.Discriminant, cl.Ridge, cl.GaussianAlignment])
def test_the_state_is_enough_and_scores_stay_in_float32(kind):
    readout, features, _ = learned(kind())
    again = kind()
    for own in TASKS:
        again.begin_task(own, 6)
    again.load_learned_state(readout.state_dict())
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(again(features), readout(features))
        assert again(features).dtype == torch.float32
