import pytest
import torch
import torch.nn.functional as F

from cl_lightning.backbone import linear as module
from cl_lightning.backbone.attachment import Attachment
from cl_lightning.backbone.execution import Execution
from cl_lightning.backbone.loading.names import load_backbone
from cl_lightning.nn.attachments.prefix import Prefix


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="No oneDNN.")
@pytest.mark.parametrize("with_bias", [True, False])
def test_onednn_gives_the_values_and_gradients_of_linear(monkeypatch, with_bias):
    monkeypatch.setattr(module, "_mkl_is_slow", lambda: True)
    torch.manual_seed(0)
    shapes = [(3, 5, 128), (160, 128), (160,)][: 2 + with_bias]
    inputs, *weights = tensors = [torch.randn(x, requires_grad=True) for x in shapes]
    ours, plain = (f(inputs[:, 1:], *weights) for f in (module.linear, F.linear))
    assert "OneDNN" in ours.grad_fn.name()
    direction = torch.randn_like(plain)
    found, wanted = ([y, *torch.autograd.grad(y, tensors, direction)] for y in (ours, plain))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert "OneDNN" not in module.linear(inputs, *weights).grad_fn.name()


def test_the_last_block_computes_only_the_rows_that_are_read(vit):
    backbone, images, rows = load_backbone(str(vit)), torch.rand(2, 3, 16, 16), []
    whole = backbone.tokens(images)
    last = backbone.vit.blocks[-1].mlp.fc1
    forward = last.forward  # A forward hook would be shown all rows.
    last.forward = lambda inputs: rows.append(inputs.shape[1]) or forward(inputs)
    torch.testing.assert_close(backbone(images), whole[:, 0])
    torch.testing.assert_close(backbone.tokens(images, rows=slice(-3, None)), whole[:, -3:])
    assert rows == [1, 3]


def test_no_gradient_flows_below_the_first_trained_block(vit):
    backbone, tracked = load_backbone(str(vit)), []
    for block in backbone.vit.blocks:
        block.mlp.fc1.register_forward_hook(lambda _, x, y: tracked.append(y.requires_grad))
    prefix = Prefix(2, blocks=[3])
    tensors = {name: x.requires_grad_() for name, x in prefix.fresh(backbone).items()}
    backbone(torch.rand(2, 3, 16, 16), prefix.using(tensors))
    assert tracked == [False] * 3 + [True] * 3


def test_each_image_keeps_its_class_token_and_its_own_patches(vit):
    class Noting(Attachment):
        def tokens(self, block, tokens):
            seen.append(tokens)
            return tokens

    torch.manual_seed(0)
    backbone, images = load_backbone(str(vit)).train(), torch.rand(1, 3, 16, 16).repeat(6, 1, 1, 1)
    execution, seen = Execution(), []
    execution.keep_patches = 0.5
    with execution.running(backbone):
        backbone(images, Noting())
    backbone(images, Noting())
    kept = torch.cdist(seen[0], seen[backbone.depth]).argmin(2).tolist()
    assert all(row[0] == 0 and len(set(row)) == len(row) == 9 for row in kept)
    assert len({tuple(sorted(row)) for row in kept}) == 6
