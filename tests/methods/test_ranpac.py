import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import cl_lightning as cl
from tests.helpers import checkpoint, results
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


def test_only_ranpacs_first_task_adapts(cli, config):
    cli("fit", "--config", config, *flags_of(cl.RanPAC, ridge=None)).ok()
    first, last = (checkpoint(name=x)["state_dict"] for x in ("task-001.ckpt", "last.ckpt"))
    assert first["adapter.w_up"].any()
    assert torch.equal(first["adapter.w_up"], last["adapter.w_up"])
    assert results()["diagnostics"]["ridge"] == pytest.approx(
        float(last["classifier.chosen_ridge"]), 1e-5
    )
