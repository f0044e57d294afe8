"""Stable Diffusion 1.x."""

from genkit.checkpoint.architectures import clip, unet

SD1 = unet.UNetArchitecture(
    name="sd1",
    title="SD 1.x",
    pipelines=r"StableDiffusion(?!XL|\d)\w*",
    latent_scale=0.18215,
    unet_config=unet.config((320, 640, 1280, 1280), attending=(0, 1, 2), text_width=768),
    clip_configs={"text_encoder": clip.LARGE},
    pipeline_settings={
        "safety_checker": [None, None],
        "feature_extractor": [None, None],
        "requires_safety_checker": False,
    },
)
