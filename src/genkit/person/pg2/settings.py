"""The sizes and weights of PG², and its presets."""

from enum import StrEnum

from pydantic import BaseModel, Field, model_validator

from genkit.person.runs import NO_FEATURES, SMALL_FEATURES


class PoseSettings(BaseModel, frozen=True, extra="forbid"):
    size: tuple[int, int]  # width and height
    width: int = Field(default=128, ge=4, le=1024, multiple_of=4)  # of the first level
    refiner_width: int = Field(default=128, ge=4, le=1024, multiple_of=4)
    critic_width: int = Field(default=64, ge=1, le=1024)
    cot: bool = True
    keys: int = Field(default=256, ge=1, le=4096)  # the most positions that a CoT block attends to
    patch_branch: bool = True
    l1_weight: float = 10
    features: str = NO_FEATURES  # a frozen network for G2's loss; the paper has none
    feature_weight: float = 10
    batch: int = Field(default=16, ge=1, le=4096)
    steps: int = 60_000
    coarse_share: float = 22 / 60
    coarse_rate: float = 2e-5
    refiner_rate: float = 2e-5
    critic_rate: float = 2e-5
    hurried: bool = False  # Muon, an annealed rate and recoloured pictures: for minutes, not days

    @property
    def levels(self) -> int:
        """log₂H − 2."""
        return self.size[1].bit_length() - 3

    @model_validator(mode="after")
    def _halves_evenly(self) -> "PoseSettings":
        unit = 2 ** (self.levels - 1)
        if not all(32 <= side <= 1024 and side % unit == 0 for side in self.size):
            raise ValueError(f"each side must be a multiple of {unit:g}, from 32 to 1024")
        return self


class Preset(StrEnum):
    SMALL = "small"
    MARKET = "market"
    DEEPFASHION = "deepfashion"


PRESETS = {
    Preset.MARKET: PoseSettings(size=(64, 128)),
    Preset.DEEPFASHION: PoseSettings(size=(256, 256), l1_weight=50),
    Preset.SMALL: PoseSettings(
        size=(64, 128),
        width=16,
        refiner_width=16,
        critic_width=32,
        keys=32,
        l1_weight=220,
        feature_weight=25,
        features=SMALL_FEATURES,
        batch=8,
        steps=4000,
        coarse_share=0.7,
        coarse_rate=2e-3,
        refiner_rate=1e-3,
        critic_rate=4e-4,
        hurried=True,
    ),
}
