"""Each family's pipeline with random weights, at a size that runs in a moment."""

import diffusers
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from genkit.mini.training import networks

WIDTH = 16
_TEXT = {
    "vocab_size": 256,
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_attention_heads": 2,
}
_CHAT = "{% for m in messages %}user: {{ m['content'] }}\n{% endfor %}assistant:"


def tokenizer(length=2048):
    """A token for each byte."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytewise = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    bytewise.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise, pad_token="!", model_max_length=length, chat_template=_CHAT
    )


def clip(kind):
    tokens = {"bos_token_id": 1, "eos_token_id": 2}
    return kind(
        transformers.CLIPTextConfig(**_TEXT, **tokens, num_hidden_layers=2, projection_dim=WIDTH)
    )


def t5(width=WIDTH):
    sizes = {"d_model": width, "d_kv": 8, "d_ff": WIDTH, "num_layers": 1, "num_heads": 1}
    return transformers.T5EncoderModel(transformers.T5Config(vocab_size=256, **sizes))


def qwen3(kind, layers):
    sizes = _TEXT | {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8}
    return kind(
        transformers.Qwen3Config(**sizes, num_hidden_layers=layers, tie_word_embeddings=True)
    )


def vae(kind=diffusers.AutoencoderKL, **settings):
    return kind(
        block_out_channels=(8, 8),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        layers_per_block=1,
        latent_channels=4,
        norm_num_groups=2,
        **settings,
    )


def shifted_vae():
    return vae(
        scaling_factor=0.7, shift_factor=0.2, use_quant_conv=False, use_post_quant_conv=False
    )


def euler(**settings):
    return diffusers.FlowMatchEulerDiscreteScheduler(**settings)


def sd2(inpaints=False):
    """It predicts v, projects linearly, and has OpenCLIP's activation and padding. Its text is as
    wide as the real one's, since that is how the family is known."""
    words = networks.tokenizer()
    words.pad_token = "!"
    sizes = _TEXT | {"vocab_size": len(words), "hidden_size": 1024, "num_hidden_layers": 1}
    config = transformers.CLIPTextConfig(**sizes, hidden_act="gelu", bos_token_id=0, eos_token_id=2)
    unet = diffusers.UNet2DConditionModel(
        sample_size=16, in_channels=9 if inpaints else 4, block_out_channels=(16, 16),
        layers_per_block=1, norm_num_groups=2, attention_head_dim=(1, 2),
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=1024, use_linear_projection=True, upcast_attention=True,
    )  # fmt: skip
    scheduler = diffusers.DDIMScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", clip_sample=False,
        set_alpha_to_one=False, steps_offset=1,
        prediction_type="epsilon" if inpaints else "v_prediction",
    )  # fmt: skip
    kind = (
        diffusers.StableDiffusionInpaintPipeline if inpaints else diffusers.StableDiffusionPipeline
    )
    parts = vae(scaling_factor=0.7), transformers.CLIPTextModel(config), words, unet, scheduler
    return kind(*parts, None, None, requires_safety_checker=False)


def sdxl():
    torch.manual_seed(0)
    config = networks.text_encoder().config
    config.num_hidden_layers = 2
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        in_channels=12,
        out_channels=12,
        block_out_channels=(32, 32),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=128,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=6 * 8 + 64,
    )
    return diffusers.StableDiffusionXLPipeline(
        networks.vae(),
        transformers.CLIPTextModel(config),
        transformers.CLIPTextModelWithProjection(config),
        networks.tokenizer(),
        networks.tokenizer(),
        unet,
        networks.scheduler(),
    )


def flux1(guidance_embeds=True):
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16, num_layers=1, num_single_layers=1, attention_head_dim=16,
        num_attention_heads=2, joint_attention_dim=WIDTH, pooled_projection_dim=WIDTH,
        axes_dims_rope=(4, 4, 8), guidance_embeds=guidance_embeds,
    )  # fmt: skip
    return diffusers.FluxPipeline(
        euler(use_dynamic_shifting=True), shifted_vae(), clip(transformers.CLIPTextModel),
        tokenizer(77), t5(), tokenizer(512), transformer,
    )  # fmt: skip


def flux2(is_distilled=False):
    transformer = diffusers.Flux2Transformer2DModel(
        in_channels=16, num_layers=1, num_single_layers=1, attention_head_dim=16,
        num_attention_heads=2, joint_attention_dim=3 * WIDTH, axes_dims_rope=(4, 4, 4, 4),
        guidance_embeds=False,
    )  # fmt: skip
    for name, weight in transformer.named_parameters():
        if "modulation" in name:  # or its gates would all but close every block
            torch.nn.init.normal_(weight)
    autoencoder = vae(diffusers.AutoencoderKLFlux2)
    autoencoder.bn.running_mean.normal_()
    autoencoder.bn.running_var.uniform_(0.5, 2)
    text_encoder = qwen3(transformers.Qwen3ForCausalLM, 27)  # the pipeline reads layer 27
    return diffusers.Flux2KleinPipeline(
        euler(use_dynamic_shifting=True), autoencoder, text_encoder, tokenizer(), transformer,
        is_distilled,
    )  # fmt: skip


def qwen_image():
    transformer = diffusers.QwenImageTransformer2DModel(
        in_channels=16, out_channels=4, num_layers=1, attention_head_dim=16, num_attention_heads=2,
        joint_attention_dim=WIDTH, axes_dims_rope=(8, 4, 4),
    )  # fmt: skip
    autoencoder = diffusers.AutoencoderKLQwenImage(
        base_dim=8, z_dim=4, dim_mult=[1, 2], num_res_blocks=1, temperal_downsample=[False],
        latents_mean=[0.1, -0.2, 0.3, 0.0], latents_std=[1.5, 0.7, 1.0, 2.0],
    )  # fmt: skip
    rope = {"mrope_section": [1, 1, 2], "rope_type": "default", "rope_theta": 1e6}
    config = transformers.Qwen2_5_VLConfig(
        text_config=dict(_TEXT, num_hidden_layers=1, num_key_value_heads=2, rope_parameters=rope),
        vision_config={"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2,
                       "out_hidden_size": WIDTH},
    )  # fmt: skip
    return diffusers.QwenImagePipeline(
        euler(use_dynamic_shifting=True, shift_terminal=0.02), autoencoder,
        transformers.Qwen2_5_VLForConditionalGeneration(config), tokenizer(), transformer,
    )  # fmt: skip


def qwen_image_edit(plus=True):
    words, marks = (
        tokenizer(),
        ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"],
    )
    words.add_special_tokens({"extra_special_tokens": marks})
    parts = qwen_image().components
    config = parts["text_encoder"].config
    config.text_config.vocab_size = len(words)
    for name, mark in zip(("image", "video", "vision_start", "vision_end"), marks, strict=True):
        setattr(config, f"{name}_token_id", words.convert_tokens_to_ids(mark))
    parts["text_encoder"] = transformers.Qwen2_5_VLForConditionalGeneration(config)
    processor = transformers.Qwen2VLProcessor(
        transformers.Qwen2VLImageProcessor(), words, transformers.Qwen2VLVideoProcessor()
    )
    kind = diffusers.QwenImageEditPlusPipeline if plus else diffusers.QwenImageEditPipeline
    return kind(**parts | {"tokenizer": words, "processor": processor})


def z_image(shift=6.0):
    transformer = diffusers.ZImageTransformer2DModel(
        in_channels=4, dim=32, n_layers=1, n_refiner_layers=1, n_heads=2, n_kv_heads=2,
        cap_feat_dim=WIDTH, axes_dims=[8, 4, 4], axes_lens=[640, 64, 64],
    )  # fmt: skip
    for token in (transformer.x_pad_token, transformer.cap_pad_token):
        torch.nn.init.normal_(token)
    text_encoder = qwen3(transformers.Qwen3Model, 2)
    return diffusers.ZImagePipeline(
        euler(shift=shift), shifted_vae(), text_encoder, tokenizer(), transformer
    )


def sd3():
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=16, in_channels=4, out_channels=4, num_layers=2, attention_head_dim=8,
        num_attention_heads=4, joint_attention_dim=2 * WIDTH, caption_projection_dim=32,
        pooled_projection_dim=2 * WIDTH, pos_embed_max_size=32, qk_norm="rms_norm",
        dual_attention_layers=(0,),
    )  # fmt: skip
    first, second = (clip(transformers.CLIPTextModelWithProjection) for _ in range(2))
    return diffusers.StableDiffusion3Pipeline(
        transformer, euler(shift=3.0), shifted_vae(), first, tokenizer(77), second, tokenizer(77),
        t5(2 * WIDTH), tokenizer(512),
    )  # fmt: skip


def pixart():
    """A pipeline that genkit has no module for."""
    transformer = diffusers.PixArtTransformer2DModel(
        sample_size=16, num_layers=1, attention_head_dim=8, num_attention_heads=2,
        caption_channels=WIDTH, cross_attention_dim=16, in_channels=4, out_channels=8,
    )  # fmt: skip
    return diffusers.PixArtSigmaPipeline(
        tokenizer(), t5(), vae(), transformer, diffusers.DPMSolverMultistepScheduler()
    )


def saved(build, folder, **variant):
    torch.manual_seed(0)
    pipeline = build(**variant)
    for component in pipeline.components.values():
        if isinstance(component, torch.nn.Module):
            component.eval()
    pipeline.set_progress_bar_config(disable=True)
    pipeline.save_pretrained(folder)
    return pipeline
