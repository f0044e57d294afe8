"""The miniature's architecture: ordinary diffusers and transformers classes at a small size."""

from typing import Any

from diffusers import AutoencoderKL, ControlNetModel, DDIMScheduler, UNet2DConditionModel
from tokenizers import pre_tokenizers
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from genkit.mini import words
from genkit.mini.training import autoencoder
from genkit.mini.training.scenes import CELL, SIDE

TEXT_WIDTH = 64
TOKENS = 77


def tokenizer() -> Any:
    """CLIP's byte-pair tokenizer, with just the merges that make each known word one token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    pieces = alphabet + [letter + "</w>" for letter in alphabet]
    merges = []
    for word in words.vocabulary():
        # Growing from the word's end, only one merge ever applies, so ranks cannot conflict.
        tail = word[-1] + "</w>"
        for letter in reversed(word[:-1]):
            if letter + tail not in pieces:
                merges.append((letter, tail))
                pieces.append(letter + tail)
            tail = letter + tail
    pieces += ["<|startoftext|>", "<|endoftext|>"]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    return CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=TOKENS)


def text_encoder() -> Any:
    tokens = tokenizer()
    config = CLIPTextConfig(
        vocab_size=len(tokens),
        hidden_size=TEXT_WIDTH,
        intermediate_size=2 * TEXT_WIDTH,
        projection_dim=TEXT_WIDTH,
        num_hidden_layers=1,
        num_attention_heads=4,
        max_position_embeddings=TOKENS,
        bos_token_id=tokens.bos_token_id,
        eos_token_id=tokens.eos_token_id,
        pad_token_id=tokens.pad_token_id,
    )
    config._attn_implementation = "eager"
    return CLIPTextModel(config)


def unet() -> Any:
    model = UNet2DConditionModel(
        sample_size=SIDE // CELL,
        in_channels=autoencoder.LATENT_CHANNELS,
        out_channels=autoencoder.LATENT_CHANNELS,
        block_out_channels=(64, 96),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=TEXT_WIDTH,
        attention_head_dim=3,
        norm_num_groups=8,
        attention_type="gated",
    )
    for name, parameter in model.named_parameters():
        if ".fuser.alpha_" in name:
            parameter.data.fill_(0.5)  # at the default of 0, boxes have no effect to learn from
    return model


def controlnet(trained_unet: Any) -> Any:
    model = ControlNetModel.from_unet(
        trained_unet, conditioning_embedding_out_channels=(16, 32, 64), load_weights_from_unet=False
    )
    model.load_state_dict(trained_unet.state_dict(), strict=False)  # all but the gated layers
    return model


def vae() -> Any:
    return AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=(16, 32, 48),
        latent_channels=autoencoder.LATENT_CHANNELS,
        norm_num_groups=2,
        sample_size=SIDE,
        scaling_factor=1.0,
        force_upcast=False,
    )


def scheduler() -> Any:
    return DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        clip_sample=False,
        set_alpha_to_one=True,
        steps_offset=1,
    )
