import pytest
import torch
import torch.nn.functional as F
from diffusers.models.attention import FeedForward
from diffusers.models.attention_processor import AttnProcessor2_0
from diffusers.models.upsampling import Upsample2D

from genkit.diffusion import speed
from genkit.diffusion.tiled_attention import TiledSelfAttention, tiled_attention
from genkit.runtime.device import Precision, choose
from tests.conftest import genkit

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


def test_sharing_the_first_blocks_runs_them_once_and_changes_nothing(mini):
    torch.manual_seed(0)
    config = {"block_out_channels": (32, 32), "layers_per_block": 1, "cross_attention_dim": 8}
    blocks = {
        "down_block_types": ["CrossAttnDownBlock2D"] * 2,
        "up_block_types": ["CrossAttnUpBlock2D"] * 2,
    }
    unet, seen = type(mini.unet)(**config, **blocks), []
    inputs = torch.randn(1, 4, 8, 8).expand(2, -1, -1, -1), 500, torch.randn(2, 5, 8)
    first = unet.down_blocks[0].attentions[0].transformer_blocks[0]
    first.attn1.to_q.register_forward_hook(lambda *call: seen.append(len(call[2])))
    with speed.rows_shared(unet, 2):
        shared = unet(*inputs).sample
    torch.testing.assert_close(shared, unet(*inputs).sample, atol=1e-4, rtol=0)
    assert seen == [1, 2] and not shared[0].allclose(shared[1])


@needs_onednn
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize("width", [8, 16])
def test_tiled_attention_has_attentions_output_and_gradients(dtype, error, width):
    torch.manual_seed(0)
    *inputs, d_output = (x.requires_grad_() for x in torch.randn(4, 2, 1500, width).to(dtype))
    found = tiled_attention(*inputs, width**-0.5)
    wanted = F.scaled_dot_product_attention(*(x.float() for x in inputs)).to(dtype)
    both = ((y, *torch.autograd.grad(y, inputs, d_output)) for y in (found, wanted))
    for ours, theirs in zip(*both, strict=True):
        assert (ours - theirs).float().norm() < error * theirs.float().norm()


@needs_onednn
def test_a_layer_with_tiled_attention_keeps_its_output(mini):
    torch.manual_seed(0)
    layer = next(module for name, module in mini.unet.named_modules() if name.endswith("attn1"))
    x = torch.randn(2, 1030, layer.query_dim)
    found = TiledSelfAttention()(layer, x, encoder_hidden_states=None, attention_mask=None)
    torch.testing.assert_close(found, AttnProcessor2_0()(layer, x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("positions", "is_tiled"), [(100, False), (33_001, True)])
def test_a_feed_forward_layer_keeps_its_output_and_its_gradient(positions, is_tiled):
    torch.manual_seed(0)
    layer, calls = FeedForward(16), []
    x = torch.randn(2, positions, 16, requires_grad=True)
    wanted = layer(x)
    layer.net[0].register_forward_hook(lambda *call: calls.append(len(call)))
    found = speed.tuned(layer, choose("cpu", Precision.FP32))(x)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (found, wanted)))
    assert is_tiled == (len(calls) > 1)


@pytest.mark.parametrize(
    ("shape", "size", "is_fused"),
    [((13, 11), None, True), ((13, 11), (25, 22), False), ((4, 4), None, False)],
)
def test_a_wide_upsampler_keeps_its_output_and_its_gradient(shape, size, is_fused):
    torch.manual_seed(0)
    layer, calls = Upsample2D(256, use_conv=True), []
    x = torch.randn(2, 256, *shape, requires_grad=True)
    wanted = layer(x, size)
    layer.conv.register_forward_hook(lambda *call: calls.append(call))
    found = speed.tuned(layer, choose("cpu", Precision.FP32))(x, size)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(y.square().sum(), x) for y in (found, wanted))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)
    assert is_fused == (not calls)


@pytest.mark.full_size
@pytest.mark.parametrize("command", ["generate", "dualopt"])
def test_compiling_gives_the_same_picture_but_for_rounding(command):
    from tests.people import levels

    line = command, "a cat", "-m", "mini", "-s", 1, "--dtype", "fp32"
    assert abs(levels(genkit(*line, "--compile").path) - levels(genkit(*line).path)).mean() < 1
