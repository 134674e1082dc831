from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import cl_lightning as cl
from cl_lightning.contract.tiny import write_colours
from cl_lightning.nn.statistics import JITTER
from tests.speed_helpers import flags_of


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
