import torch

from cl_lightning import NME
from tests.evoprompt_helpers import golden_method
from tests.helpers import GOLDEN, assert_golden
from tests.method_helpers import GivenBoundary, task


def test_golden_nme(monkeypatch):
    inputs = GOLDEN["nme"]["inputs"]
    model = golden_method(monkeypatch, [], NME)
    model.features = lambda features: features
    for index, (features, labels) in enumerate(
        zip(inputs["features"], inputs["labels"], strict=True)
    ):
        model.begin_task(domain := task(index, [0, 1], "domain"))
        model.on_task_end(GivenBoundary(domain, torch.tensor(features), torch.tensor(labels)))
    assert_golden(model(torch.tensor(inputs["test_features"])), GOLDEN["nme"]["outputs"]["scores"])


def test_nme_says_that_epochs_have_no_effect(cli, config):
    assert "trains nothing" in cli("fit", "--config", config, "--model", "NME").ok().err
