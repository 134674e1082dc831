import pytest
import timm
import torch
import torch.nn.functional as F
from timm.layers import SwiGLUPacked

from cl_lightning import Attachment, UserError
from cl_lightning.backbone.loading.names import load_backbone
from cl_lightning.backbone.vit import Backbone

SMALL = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 2, "num_heads": 2}
MEAN, STD = (0.1, 0.2, 0.3), (0.5, 0.6, 0.7)


def random_model(name="vit_tiny_patch16_224", **options):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0, **SMALL, **options).eval()
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    return model


def normalised(images):
    return (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_base_patch16_224", {}),
        ("deit_tiny_patch16_224", {}),
        ("deit_tiny_distilled_patch16_224", {}),
        ("deit3_small_patch16_224", {}),
        ("vit_small_patch14_dinov2", {}),
        ("vit_small_patch14_reg4_dinov2", {}),
        ("vit_giant_patch14_dinov2", {"mlp_ratio": 4.0, "mlp_layer": SwiGLUPacked}),
        ("vit_base_patch16_clip_224", {}),
        ("vit_base_patch16_224", {"qk_norm": True, "qkv_bias": False}),
    ],
)
@pytest.mark.parametrize("size", [32, 48])
def test_with_nothing_attached_it_equals_timm(name, options, size):
    backbone = Backbone(random_model(name, **options), name, MEAN, STD)
    backbone.set_image_size(size)
    reference = random_model(name, dynamic_img_size=True, **options)
    images = torch.rand(3, 3, size, size)
    expected = reference.forward_features(normalised(images))
    torch.testing.assert_close(backbone.tokens(images), expected)
    torch.testing.assert_close(backbone(images), expected[:, 0])


def test_it_is_frozen_and_its_hash_ignores_the_image_size(vit):
    backbone, other = load_backbone(str(vit)), load_backbone(str(vit))
    backbone.set_image_size(8)
    assert not any(x.requires_grad for x in backbone.parameters())
    assert backbone.weights_hash == other.weights_hash
    with pytest.raises(UserError, match="set up for 8"):
        backbone.set_image_size(16)
    with pytest.raises(UserError, match="less than one 4 px patch"):
        other.set_image_size(3)


def test_a_linear_hook_can_mask_weights():
    class Masked(Attachment):
        def linear(self, block, name, layer, inputs):
            return F.linear(inputs, layer.weight * masks.get((block, name), 1), layer.bias)

    model, edited = random_model(), random_model()
    masks = {}
    for name, path in {"qkv": "attn", "proj": "attn", "fc1": "mlp", "fc2": "mlp"}.items():
        weight = edited.get_parameter(f"blocks.1.{path}.{name}.weight")
        masks[1, name] = torch.rand_like(weight) > 0.5
        weight.data *= masks[1, name]
    images = torch.rand(2, 3, 32, 32)
    features = Backbone(model, "x", MEAN, STD)(images, Masked())
    torch.testing.assert_close(features, edited(normalised(images)))


def test_norm_and_branch_hooks_act_where_they_say():
    class Changed(Attachment):
        def norm(self, block, name, layer, inputs):
            return layer(inputs) + (block == 0 and name == "mlp")

        def branch(self, block, name, inputs, output):
            assert inputs.shape == output.shape
            return output + (block == 1 and name == "attention")

    model, edited = random_model(init_values=0.5), random_model(init_values=0.5)
    edited.blocks[0].norm2.bias.data += 1
    edited.blocks[1].attn.proj.bias.data += 1
    images = torch.rand(2, 3, 32, 32)
    features = Backbone(model, "x", MEAN, STD)(images, Changed())
    torch.testing.assert_close(features, edited(normalised(images)))


def test_an_attention_hook_can_add_a_prefix_and_gets_its_gradient():
    prefix = torch.zeros(2, 2, 3, 12, requires_grad=True)

    class Prefixed(Attachment):
        def attention(self, block, queries, keys, values):
            keys, values = (torch.cat([prefix, x], dim=2) for x in (keys, values))
            return super().attention(block, queries, keys, values)

    backbone, images = Backbone(random_model(), "x", MEAN, STD), torch.rand(2, 3, 32, 32)
    features = backbone(images, Prefixed())
    torch.testing.assert_close(features, backbone.tokens(images, Prefixed())[:, 0])
    assert not torch.allclose(features, backbone(images), atol=1e-3)
    features[:, 0].sum().backward()
    assert prefix.grad.abs().sum() > 0
