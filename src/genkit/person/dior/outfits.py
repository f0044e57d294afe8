"""DiOr's forward pass: a person's own and borrowed garments, in the order that they are worn."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from genkit.person import keypoints, parses
from genkit.person.data.samples import PersonBatch
from genkit.person.dior.networks import DiOr
from genkit.person.dior.segments import Segment
from genkit.person.dior.warping import below_waist, on_trunk
from genkit.person.parses import GARMENTS, Part

KEPT = (Part.HEAD, Part.SHOES)
_SATURATED = 8.0  # a logit
_MASK_GAIN = 3  # cloth is opaque, where a doubtful mask would draw a ghost of it


class MaskCorrection(Enum):
    """A try-on corrects the network's masks with what it knows. Training does not."""

    MOVED, IN_PLACE = "in a new pose", "in the wearer's own"


class GeneratorOutput(NamedTuple):
    pictures: Tensor
    logits: Tensor  # (n, layers, height, width): the figure, the head, the shoes, each garment
    kinds: Tensor  # (n, layers): the part that each layer is
    tucked_away: Tensor | None = None  # where a tucked top was cut short

    def shown_layers(self) -> Tensor:
        """(n, height, width): the last layer that covers each pixel, or -1."""
        numbers = torch.arange(1, self.logits.shape[1] + 1, device=self.logits.device)
        return ((self.logits > 0) * numbers[:, None, None]).amax(dim=1) - 1

    def parts(self) -> Tensor:
        layers = self.shown_layers()
        return self.kinds.gather(1, layers.clamp_min(0).flatten(1)).view_as(layers) * (layers >= 0)


def wearing_orders(people: PersonBatch) -> Tensor:
    """(n, 4): each person's garments, from the innermost."""
    height, width = people.parts.shape[-2:]
    norm_points = keypoints.normalize(people.points.cpu().numpy(), (width, height))
    found = map(parses.wearing_order, people.parts.byte().cpu().numpy(), norm_points)
    return torch.tensor(list(found), device=people.parts.device)


def render(
    model: DiOr,
    wearer: PersonBatch,
    scene: PersonBatch,
    points: Tensor,
    order: Tensor,
    borrowed: Sequence[tuple[Part, PersonBatch]] = (),
    correction: MaskCorrection | None = None,
) -> GeneratorOutput:
    """`wearer` in the pose `points`, before the background of `scene`.

    `order` (n, layers) numbers the garments: a `Part` for the wearer's own, and on from
    `len(Part)` for those in `borrowed`.
    """
    generator = model.generator
    pose = generator.pose(points, wearer.pictures.shape[-2:])
    own = generator.encode(wearer, [*KEPT, *GARMENTS], model.offsets(wearer, points), pose)
    kept, candidates = own[: len(KEPT)], own[len(KEPT) :]
    for part, donor in borrowed:
        candidates += generator.encode(donor, [part], model.offsets(donor, points), pose)
    if correction is MaskCorrection.IN_PLACE:
        candidates = _anchored(candidates, [part for part, _ in borrowed], wearer)
    stacked = [torch.stack(field) for field in zip(*candidates, strict=True)]
    rows, places = torch.arange(len(order), device=order.device), order - GARMENTS[0]
    garments = [Segment(*(field[place, rows] for field in stacked)) for place in places.T]
    kinds = order.new_tensor([*GARMENTS, *(part for part, _ in borrowed)])[places]
    tucked_away = None
    if correction:
        garments, tucked_away = _tucked(garments, kinds, points)
    body = generator.body(pose, wearer, scene, kept)
    return GeneratorOutput(
        generator.dress(body.z, pose, garments),
        torch.cat([body.logits, *(segment.logits for segment in (*kept, *garments))], dim=1),
        torch.cat([order.new_tensor([Part.SKIN, *KEPT]).expand(len(order), -1), kinds], dim=1),
        tucked_away,
    )


def _tucked(garments: list[Segment], kinds: Tensor, points: Tensor) -> tuple[list[Segment], Tensor]:
    """A top under a bottom ends inside it, however long or wide it is."""
    logits = torch.cat([garment.logits for garment in garments], dim=1)
    bottoms = (kinds == Part.BOTTOM) & (logits.amax((-2, -1)) > 0)
    tucked = (kinds == Part.TOP) & (bottoms.flip(1).cumsum(1).flip(1) > 0)
    cut = below_waist(points, logits.shape[-2:]) & tucked[..., None, None]
    shortened = logits.masked_fill(cut, -_SATURATED).split(1, dim=1)
    segments = [Segment(g.texture, mask) for g, mask in zip(garments, shortened, strict=True)]
    return segments, cut.any(dim=1, keepdim=True)


def _anchored(
    candidates: list[Segment], borrowed: list[Part], wearer: PersonBatch
) -> list[Segment]:
    """The masks, held to what the photo shows: own garments lie where they are seen, and a new top
    or bottom covers as much of the trunk as the old one did."""
    parts, places = wearer.parts[:, None], wearing_orders(wearer).argsort(dim=1)
    depths = F.pad(places, (GARMENTS[0], 0), value=-1)  # by part
    depth = depths.gather(1, parts.flatten(1)).view_as(parts)
    anchored = []
    for part, (texture, logits) in zip(GARMENTS, candidates, strict=False):
        hidden = depth > depths[:, part, None, None, None]
        anchored.append(
            Segment(texture, logits.where(hidden, _SATURATED * (2 * (parts == part) - 1)))
        )
    trunk = on_trunk(wearer.points, parts.shape[-2:])
    for part, (texture, logits) in zip(borrowed, candidates[len(GARMENTS) :], strict=True):
        clothed = trunk & (parts == part) & (part in (Part.TOP, Part.BOTTOM))
        anchored.append(Segment(texture, (_MASK_GAIN * logits).masked_fill(clothed, _SATURATED)))
    return anchored
