"""The sizes and weights of Dressing in Order, and its presets."""

from enum import StrEnum

from pydantic import BaseModel, Field, model_validator

from genkit.person.runs import SMALL_FEATURES


class Safe(StrEnum):
    """Where SAFE attention sits in the segment encoder, by the paper's numbers."""

    NONE = "none"
    MASK = "1"  # after the warp, on the mask's branch
    BOTH = "2"
    TEXTURE = "3"
    BEFORE_WARP = "4"


class TryOnSettings(BaseModel, frozen=True, extra="forbid"):
    size: tuple[int, int] = (176, 256)  # width and height
    width: int = Field(default=64, ge=4, le=256, multiple_of=4)  # the paper's n: 4n channels
    flow_width: int = Field(default=32, ge=2, le=256)
    critic_width: int = Field(default=64, ge=1, le=256)
    decoder_blocks: int = Field(default=6, ge=0, le=32)
    safe: Safe = Safe.MASK
    features: str = "timm/vgg16.tv_in1k"  # the frozen network
    feature_stride: int = Field(default=16, ge=8, le=32)  # of the losses' deepest features
    join_features: bool = True  # whether the segment encoder sees them too
    joined: str | None = Field(default=None, pattern=r"^\w+$")  # their architecture, once known
    l1_weight: float = 2
    feature_weight: float = 0.2
    gram_weight: float = 200
    adversarial_weight: float = 1
    mask_weight: float = 0.1
    sampling_weight: float = 2
    affine_weight: float = 0.001
    batch: int = Field(default=8, ge=1, le=4096)
    steps: int = 300_000
    shares: tuple[float, float, float, float] = (0.15, 0.05, 0.45, 0.35)  # of the four stages
    rate: float = 1e-4
    last_rate: float = 1e-5
    hurried: bool = False  # Muon, an annealed rate and recoloured pictures: for minutes, not days

    @model_validator(mode="after")
    def _halves_evenly(self) -> "TryOnSettings":
        if not all(32 <= side <= 1024 and side % 8 == 0 for side in self.size):
            raise ValueError("each side must be a multiple of 8, from 32 to 1024")
        return self


class Preset(StrEnum):
    SMALL = "small"
    DEEPFASHION = "deepfashion"


PRESETS = {
    Preset.DEEPFASHION: TryOnSettings(),
    Preset.SMALL: TryOnSettings(
        size=(88, 128),
        width=16,
        flow_width=16,
        critic_width=16,
        decoder_blocks=2,
        features=SMALL_FEATURES,
        feature_stride=8,
        join_features=False,
        l1_weight=4,
        gram_weight=20,
        adversarial_weight=0.05,
        mask_weight=8,
        affine_weight=0.02,
        batch=4,
        steps=6000,
        shares=(0.04, 0.06, 0.84, 0.06),
        rate=2e-3,
        last_rate=1e-4,
        hurried=True,
    ),
}
