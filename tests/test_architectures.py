import pytest

from genkit.checkpoint.architectures import for_pipeline, recognise
from tests.conftest import needs_shared
from tests.random_models import KEYS, read_json

PREFIX = "model.diffusion_model."
_FAMILIES = {
    "sd15": "sd1",
    "sd15_full_ema": "sd1",
    "sd15_inpainting": "sd1",
    "sd2": "sd2",
    "sdxl": "sdxl",
    "sdxl_refiner": "sdxl",
    "transformers/flux1_all_in_one": "flux1",
    "transformers/flux2_transformer_bfl": "flux2",
    "transformers/sd3_all_in_one": "sd3",
    "transformers/z_image_transformer_comfyui": "z-image",
}


def shapes_in(listing):
    listed = read_json(KEYS / f"{listing}.json")
    return {key: tuple(e["shape"] if isinstance(e, dict) else e) for key, e in listed.items()}


@needs_shared
@pytest.mark.parametrize("listing", _FAMILIES)
def test_published_keys_are_recognised_whole_and_bare_under_any_prefix(listing):
    shapes = shapes_in(listing)
    bare = {k.removeprefix(PREFIX): s for k, s in shapes.items() if k.startswith(PREFIX)} or shapes
    prefixed = [{p + key: shape for key, shape in bare.items()} for p in ("", PREFIX, "net.")]
    assert {recognise(keys).name for keys in (shapes, *prefixed)} == {_FAMILIES[listing]}


@needs_shared
def test_adapters_encoders_and_other_families_are_not_mistaken_for_one():
    others = {f"transformers/{p.stem}" for p in KEYS.glob("transformers/*.json")} - {*_FAMILIES}
    assert len(others) > 10
    assert not any(recognise(shapes_in(listing)) for listing in [*others, "lora_sd15_kohya"])


def test_a_pipeline_names_its_family():
    expected = {
        "StableDiffusionInpaintPipeline": "sd1",
        "StableDiffusionXLPipeline": "sdxl",
        "StableDiffusion3Pipeline": "sd3",
        "FluxKontextPipeline": "flux1",
        "Flux2KleinPipeline": "flux2",
        "QwenImageEditPlusPipeline": "qwen-image",
        "ZImagePipeline": "z-image",
    }
    assert {name: for_pipeline(name).name for name in expected} == expected
    assert not any(map(for_pipeline, ["QwenImage21Pipeline", "Flux3Pipeline", "SanaPipeline"]))
