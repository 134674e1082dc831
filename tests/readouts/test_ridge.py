from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from cl_lightning.readouts import ridge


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
