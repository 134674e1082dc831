"""A user's hook sees all tokens in the last block too, unless it declares that it needs none."""

import pytest
import torch

import cl_lightning as cl
from cl_lightning.backbone.loading.names import load_backbone


class AddsTheMean(cl.Attachment):
    def branch(self, block, name, inputs, output):
        return output + inputs.mean(1, keepdim=True)


class OnAShippedModule(cl.FiLM):
    branch = AddsTheMean.branch


class Inherits(AddsTheMean):
    pass


@pytest.mark.parametrize("kind", [AddsTheMean, OnAShippedModule, Inherits])
def test_a_hook_that_averages_over_tokens_gets_them_all(vit, kind):
    backbone = load_backbone(str(vit))
    images = torch.rand(2, 3, backbone.image_size, backbone.image_size)
    torch.testing.assert_close(backbone(images, kind()), backbone.tokens(images, kind())[:, 0])


def test_a_tokenwise_hook_gets_the_class_token_alone_and_a_hook_of_torchs_all(vit):
    backbone, seen = load_backbone(str(vit)), []

    class Watches(cl.Attachment):
        tokenwise = True

        def branch(self, block, name, inputs, output):
            seen.append(inputs.shape[1])
            return output

    images = torch.rand(2, 3, backbone.image_size, backbone.image_size)
    backbone(images, Watches())
    assert seen[-1] == 1
    backbone.vit.blocks[-1].mlp.fc1.register_forward_hook(lambda *x: seen.append(x[2].shape[1]))
    backbone(images)
    assert seen[-1] == seen[0] > 1


def test_the_shipped_attachments_keep_the_saving():
    def subclasses(kind):
        return [x for own in kind.__subclasses__() for x in (own, *subclasses(own))]

    [getattr(cl, name) for name in cl.__all__]  # Imports them all.
    shipped = [x for x in subclasses(cl.Attachment) if x.__module__.startswith("cl_lightning")]
    assert len(shipped) > 10
    assert [x.__name__ for x in shipped if not x.tokenwise] == []
