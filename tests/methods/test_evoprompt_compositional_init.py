import torch
from hypothesis import given
from hypothesis import strategies as st

from cl_lightning import CompositionalInit
from cl_lightning.methods.evoprompt.compositional_init import compose_rows
from tests.evoprompt_helpers import golden_method, set_head, tensors
from tests.helpers import GOLDEN, assert_golden, checkpoint
from tests.method_helpers import GivenBoundary, task


def test_golden_classifier_init_changes_only_the_new_weights(monkeypatch):
    inputs, expected = (GOLDEN["classifier_init"][part] for part in ("inputs", "outputs"))
    callback = CompositionalInit(chunk_size=8 // inputs["chunks"], tau=inputs["tau"])
    tasks = [task(0, range(4)), task(1, [4, 5])]
    model = golden_method(monkeypatch, tasks, callbacks={"cci": callback})
    model.backbone.forward = lambda features: features
    weight, bias = tensors("classifier_init", "head_weight", "head_bias")
    set_head(model, weight, bias)
    callback.prototypes[:4] = torch.tensor(inputs["old_prototypes"])
    boundary = GivenBoundary(tasks[1], *tensors("classifier_init", "features", "labels"))
    callback.on_task_start(model, boundary)
    assert_golden(callback.prototypes, expected["prototypes"])
    assert_golden(torch.cat(list(model.head.weights)), expected["head_weight"])
    assert_golden(torch.cat(list(model.head.biases)), expected["head_bias"])
    assert torch.equal(model.head.weights[0], weight[:4])
    assert torch.equal(torch.cat(list(model.head.biases)), bias)


@given(seed=st.integers(0, 1000), old=st.integers(1, 6), chunks=st.sampled_from([1, 3, 12]))
def test_new_entries_lie_between_the_old_ones_so_one_old_row_is_copied(seed, old, chunks):
    torch.manual_seed(seed)
    rows = torch.randn(old, 12)
    new = compose_rows(torch.randn(3, 12), torch.randn(old, 12), rows, chunks, 0.05)
    assert (new >= rows.amin(0) - 1e-6).all()
    assert (new <= rows.amax(0) + 1e-6).all()


def test_yaml_can_add_it_to_another_method(cli, config):
    probe = ["fit", "--config", config, "--model=LinearProbe"]
    cli(*probe).ok()
    cli(*probe, "--model.callbacks.cci=CompositionalInit", "--trainer.default_root_dir=cci").ok()
    plain, composed = checkpoint()["state_dict"], checkpoint("cci")["state_dict"]
    assert torch.equal(plain["head.weights.0"], composed["head.weights.0"])
    assert not torch.equal(plain["head.weights.1"], composed["head.weights.1"])
