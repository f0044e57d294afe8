"""Try-on: the model draws the outfit, and only what has changed goes into the photo."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from genkit.person import backends, keypoints, weights
from genkit.person.backends import TryOnResult
from genkit.person.data.samples import to_images
from genkit.person.dior import outfits
from genkit.person.dior.networks import DiOr
from genkit.person.dior.outfits import GeneratorOutput, MaskCorrection
from genkit.person.dior.settings import TryOnSettings
from genkit.person.dior.wardrobe import Layer, Outfit, own_order
from genkit.person.framing import CropBox
from genkit.person.parses import GARMENTS, Part
from genkit.person.photos import Photo
from genkit.person.posing import Poses
from genkit.person.preprocessing import Preprocessor
from genkit.person.runs import Run
from genkit.runtime import progress
from genkit.runtime.device import Hardware
from genkit.runtime.errors import InputError
from genkit.runtime.recipe import Picture

Mask = NDArray[np.bool_]

_LEFT_OUTSIDE = 0.03  # of what was to go


@dataclass(frozen=True)
class TryOnModel:
    preprocessor: Preprocessor
    network: DiOr
    relabels = False

    @classmethod
    def load(cls, run: Run, hardware: Hardware) -> "TryOnModel":
        settings = run.settings(TryOnSettings)
        network = weights.load(partial(DiOr, settings), run.weights, hardware)
        return cls(Preprocessor.of(run, settings.size, hardware), network)

    @torch.no_grad()
    def dress(self, outfit: Outfit, pose: Poses | None = None) -> TryOnResult:
        """The picture has the size of the wearer's photo."""
        preprocessor, photo, layers = self.preprocessor, outfit.wearer, outfit.layers
        wearer, box = preprocessor.crop(photo)
        points = wearer.points
        backends.require_one_pose(pose)
        if bare := [x.donor.name for x in layers if x.donor and not x.donor.has_wearer]:
            raise InputError(
                f"Nobody wears the garment in {bare[0]}, and a trained model needs a wearer. "
                "Leave out -m to warp it."
            )
        if pose:
            norm_points = pose.framed(preprocessor.run.config.staging, photo)
            pixels = keypoints.denormalize(norm_points, preprocessor.size)
            points = torch.from_numpy(pixels).to(points)
        borrowed = [(x.part, preprocessor.crop(x.donor)[0]) for x in layers if x.donor]
        numbers = itertools.count(len(Part))
        order = wearer.parts.new_tensor([[next(numbers) if x.donor else x.part for x in layers]])
        mode = MaskCorrection.MOVED if pose else MaskCorrection.IN_PLACE
        with preprocessor.hardware.autocast():
            output = outfits.render(self.network, wearer, wearer, points, order, borrowed, mode)
        replaced = _replaced(photo, None if pose else layers, output, box)
        drawn = box.uncrop(to_images(output.pictures)[0], photo.image.size)
        parts = np.zeros(replaced.shape, np.uint8)
        for layer, kind in enumerate(output.kinds[0].tolist()):
            parts[_covered(output, layer, box, photo.image.size)] = kind
        opacity = Image.fromarray(255 * (parts > 0).astype(np.uint8))
        image = backends.paste_back(photo, drawn, replaced, opacity)
        recipe = backends.tryon_recipe(preprocessor.model_info, outfit, pose)
        return TryOnResult(Picture(image, recipe), replaced, parts)


def _covered(output: GeneratorOutput, layer: int, box: CropBox, size: keypoints.Size) -> Mask:
    logits = Image.fromarray(output.logits[0, layer].clamp(-4, 4).cpu().numpy())
    return np.asarray(box.uncrop(logits, size)) > 0


def _replaced(
    photo: Photo, layers: Sequence[Layer] | None, output: GeneratorOutput, box: CropBox
) -> Mask:
    """What is taken off, and what the new layers cover. Without `layers`, everything moves."""
    old, size, total = photo.parts(), photo.image.size, output.logits.shape[1]
    covered = partial(_covered, output, box=box, size=size)
    if layers is None:
        gone = old != Part.BACKGROUND
        arrived = np.logical_or.reduce([covered(layer) for layer in range(total)])
    else:
        gone = np.isin(old, [part for part in GARMENTS if Layer(part) not in layers])
        arrived, before = np.zeros_like(gone), own_order(photo)
        for place, layer in enumerate(layers):
            beneath = [under.part for under in layers[:place] if not under.donor]
            if layer.donor:
                beneath += [Part.BACKGROUND, Part.SKIN, Part.SHOES]
            else:  # an own garment changes only what it used to be under
                beneath = [p for p in beneath if before.index(p) > before.index(layer.part)]
            if beneath:
                arrived |= covered(total - len(layers) + place) & np.isin(old, beneath)
            if layer.part is Part.BOTTOM and Part.TOP in beneath and output.tucked_away is not None:
                hem = Image.fromarray(output.tucked_away[0, 0].float().cpu().numpy() - 0.5)
                gone |= (old == Part.TOP) & (np.asarray(box.uncrop(hem, size)) > 0)
    # The edge of what was there has its colour too, just outside its parse.
    rim = 2 * max(1, round(box.height / output.logits.shape[-2] / 2)) + 1
    beside = ndimage.maximum_filter(gone, rim) & np.isin(old, [Part.BACKGROUND, Part.SKIN])
    reached = np.asarray(box.uncrop(Image.new("L", (8, 8), 1), size)) > 0
    if (gone & ~reached).sum() > _LEFT_OUTSIDE * gone.sum():
        progress.notice(f"Part of {photo.name} lies outside the model's frame, and stays as it is.")
    return np.asarray((gone | beside | arrived) & reached)
