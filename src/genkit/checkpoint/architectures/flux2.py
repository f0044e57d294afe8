"""FLUX.2: dev and klein."""

from collections.abc import Collection

from genkit.checkpoint.architectures import flux1, vae
from genkit.checkpoint.architectures.base import Architecture, Config, Shapes, comfy_prefix
from genkit.checkpoint.keymap import Table, repeated, within
from genkit.checkpoint.model import Checkpoint, OtherPrediction

_DOUBLE: Table = {
    **flux1.JOINT_ATTENTION,
    "img_mlp.0": "ff.linear_in",
    "img_mlp.2": "ff.linear_out",
    "txt_mlp.0": "ff_context.linear_in",
    "txt_mlp.2": "ff_context.linear_out",
}
_SINGLE: Table = {
    "linear1": "attn.to_qkv_mlp_proj",
    "linear2": "attn.to_out",
    **flux1.qk_norms("norm", "attn.norm"),
}
_MODULATIONS = (
    "double_stream_modulation_img",
    "double_stream_modulation_txt",
    "single_stream_modulation",
)
# By the width that the denoiser takes, which is three of the encoder's layers side by side.
_TEXT_ENCODERS = {3 * 2560: "qwen3_4b", 3 * 4096: "qwen3_8b", 3 * 5120: "mistral3_24b"}


def _table(keys: Collection[str]) -> Table:
    return {
        **flux1.ENDS,
        **{f"{module}.lin": f"{module}.linear" for module in _MODULATIONS},
        **within("time_in", "time_guidance_embed.timestep_embedder", flux1.EMBEDDER),
        **within("guidance_in", "time_guidance_embed.guidance_embedder", flux1.EMBEDDER),
        **repeated("double_blocks", "transformer_blocks", _DOUBLE, keys),
        **repeated("single_blocks", "single_transformer_blocks", _SINGLE, keys),
    }


def _config(shapes: Shapes) -> Config:
    width, hidden = shapes["transformer_blocks.0.ff.linear_out.weight"]
    timestep = shapes["time_guidance_embed.timestep_embedder.linear_1.weight"][1]
    own = {"mlp_ratio": hidden / width, "timestep_guidance_channels": timestep}
    return flux1.shared_config(shapes) | own


class _Flux2(Architecture):
    def text_prefixes(self, checkpoint: Checkpoint) -> dict[str, str]:
        width = checkpoint.shapes(self.denoiser).get("context_embedder.weight", (0,))[-1]
        return {"text_encoder": comfy_prefix(_TEXT_ENCODERS.get(width, "qwen3_4b"))}


FLUX2 = _Flux2(
    name="flux2",
    title="FLUX.2",
    pipelines=r"Flux2\w*",
    network="Flux2Transformer2DModel",
    signatures=(
        ("double_stream_modulation_img.lin.weight", "final_layer.linear.weight"),
        ("double_stream_modulation_img.linear.weight", "proj_out.weight"),
    ),
    prediction=OtherPrediction.FLOW,
    denoiser_table=_table,
    vae_table=vae.table,
    denoiser_config=_config,
    text_encoders={comfy_prefix(name): "text_encoder" for name in _TEXT_ENCODERS.values()},
    block_lists=flux1.FLUX1.block_lists,
)
