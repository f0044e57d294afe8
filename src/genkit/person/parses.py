"""Parses: a label for each pixel, in LIP's or ATR's numbers, and the parts that try-on moves."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from genkit.person.keypoints import Points, Size, distance_to_bones, torso, visible
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import open_picture

Parse = NDArray[np.uint8]  # (height, width), in LIP's numbers, and 20 for a bag


class LabelScheme(StrEnum):
    LIP = "lip"
    ATR = "atr"


class Part(IntEnum):
    BACKGROUND, SKIN, HEAD, SHOES = 0, 1, 2, 3
    TOP, BOTTOM, JACKET, HAIR = 4, 5, 6, 7

    def __str__(self) -> str:
        return self.name.lower()


class Label(IntEnum):
    """LIP's numbers, and one more."""

    BACKGROUND, HAT, HAIR, GLOVE, SUNGLASSES = 0, 1, 2, 3, 4
    UPPER_CLOTHES, DRESS, COAT, SOCKS, PANTS = 5, 6, 7, 8, 9
    JUMPSUIT, SCARF, SKIRT, FACE, LEFT_ARM = 10, 11, 12, 13, 14
    RIGHT_ARM, LEFT_LEG, RIGHT_LEG, LEFT_SHOE, RIGHT_SHOE = 15, 16, 17, 18, 19
    BAG = 20


ARMS, LEGS = (Label.RIGHT_ARM, Label.LEFT_ARM), (Label.RIGHT_LEG, Label.LEFT_LEG)
SHOES = (Label.RIGHT_SHOE, Label.LEFT_SHOE)
SKIN = (Label.FACE, *ARMS, *LEGS)
UPPER_GARMENTS = (Label.UPPER_CLOTHES, Label.DRESS, Label.COAT, Label.JUMPSUIT)
CLOTHES = (*UPPER_GARMENTS, Label.PANTS, Label.SKIRT)
GARMENTS = (Part.TOP, Part.BOTTOM, Part.JACKET, Part.HAIR)
UNTUCKED = (Part.BOTTOM, Part.TOP, Part.JACKET, Part.HAIR)

# In LIP's order. Hats, glasses and scarves stay with the wearer's face.
LIP = {
    "background": Part.BACKGROUND,
    "hat": Part.HEAD,
    "hair": Part.HAIR,
    "glove": Part.SKIN,
    "sunglasses": Part.HEAD,
    "upperclothes": Part.TOP,
    "dress": Part.TOP,
    "coat": Part.JACKET,
    "socks": Part.SHOES,
    "pants": Part.BOTTOM,
    "jumpsuits": Part.TOP,
    "scarf": Part.HEAD,
    "skirt": Part.BOTTOM,
    "face": Part.HEAD,
    "leftarm": Part.SKIN,
    "rightarm": Part.SKIN,
    "leftleg": Part.SKIN,
    "rightleg": Part.SKIN,
    "leftshoe": Part.SHOES,
    "rightshoe": Part.SHOES,
    "bag": Part.BACKGROUND,
}
ATR = (  # noqa: SIM905
    "background hat hair sunglasses upperclothes skirt pants dress belt leftshoe rightshoe face "
    "leftleg rightleg leftarm rightarm bag scarf"
).split()
_NEAREST_IN_LIP = {"belt": "pants"}
_PART_OF_LABEL = np.array(list(LIP.values()), np.uint8)
# Of the person's area. Less is a cuff, a collar or a parser's slip.
_MIN_AREA = {Part.TOP: 0.03, Part.BOTTOM: 0.03, Part.JACKET: 0.03, Part.HAIR: 0.01}

_PALETTE = [(0, 0, 0)] + [
    ImageColor.getrgb(f"hsv({n * 137 % 360},85%,{70 + n % 2 * 30}%)") for n in range(1, len(Label))
]


def lip_number(name: str) -> int | None:
    """The LIP label for a name such as `Upper-clothes`, from LIP's list or ATR's."""
    plain = "".join(filter(str.isalpha, name.lower()))
    plain = _NEAREST_IN_LIP.get(plain, plain)
    return list(LIP).index(plain) if plain in LIP else None


def read_indices(path: Path) -> NDArray[np.uint8]:
    with open_picture(path) as stored:
        try:
            indices = np.asarray(stored)
        except (OSError, SyntaxError) as error:
            raise InputError(f"{path} is damaged ({error}). Save it again.") from error
        if (by_colour := _by_colour(stored)) is not None:
            indices = by_colour
        elif stored.mode in ("RGB", "RGBA") and (indices[..., :3] == indices[..., :1]).all():
            indices = indices[..., 0]  # an editor has saved grey as colour
        if stored.format == "JPEG" or indices.ndim != 2 or indices.max() >= len(LIP):
            raise InputError(
                f"{path} is not a parse: a palette or grey PNG of label numbers from 0 to 20. "
                "A rendering in another tool's colours will not do."
            )
    return indices.astype(np.uint8)


def _by_colour(picture: Image.Image) -> Parse | None:
    """Editors renumber a palette, or drop it. If every colour is one of ours, that tells."""
    if picture.mode not in ("P", "RGB", "RGBA"):
        return None
    coloured = picture.convert("RGB")
    found = coloured.getcolors(len(_PALETTE))
    if not found or not {colour for _, colour in found} <= set(_PALETTE):
        return None
    if picture.mode == "P" and picture.getpalette() == [v for colour in _PALETTE for v in colour]:
        return np.asarray(picture)
    codes, known = (np.asarray(x, np.int32) @ (65536, 256, 1) for x in (coloured, _PALETTE))
    return np.asarray(np.argsort(known)[np.searchsorted(np.sort(known), codes)], np.uint8)


def share_on_the_person(indices: NDArray[np.uint8], norm_points: Points) -> float:
    near = _labels_near(indices, norm_points, 0.03).reshape(-1, 3)
    return float(near.any(axis=1).mean())


def labels_of(
    indices: NDArray[np.uint8], norm_points: Points, stated: LabelScheme | None = None
) -> LabelScheme | None:
    """Which numbering puts a face on the head; without a face, `stated`. None if nothing tells."""
    if indices.max() >= len(ATR):
        return LabelScheme.LIP
    head = _labels_near(indices, norm_points[[0, 14, 15]], 0.01)
    lip_face, atr_face = np.sum(head == list(LIP).index("face")), np.sum(head == ATR.index("face"))
    if lip_face != atr_face:
        return LabelScheme.LIP if lip_face > atr_face else LabelScheme.ATR
    if stated:
        return stated
    # Seen from behind: LIP's 4 is sunglasses, and ATR's 5 a skirt.
    chest = _labels_near(indices, _along_torso(norm_points, 0.5, 0.8), 0.03)
    if np.sum(chest == 4) > chest.size / 3:
        return LabelScheme.ATR
    return LabelScheme.LIP if np.sum(chest == 5) > chest.size / 3 else None


def as_lip(indices: NDArray[np.uint8], labels: LabelScheme) -> Parse:
    if labels is LabelScheme.LIP:
        return _with_neck(indices)
    return np.array([lip_number(name) for name in ATR] + [0] * 3, np.uint8)[indices]


def _with_neck(indices: NDArray[np.uint8]) -> Parse:
    """CIHP and VITON-HD give the neck and chest LIP's number for a jumpsuit, which is larger."""
    areas = np.bincount(indices.ravel(), minlength=len(Label))
    head = areas[[Label.FACE, Label.HAIR, Label.HAT]].sum()
    dressed = areas[[Label.UPPER_CLOTHES, Label.DRESS, Label.COAT]].sum()
    if 0 < areas[Label.JUMPSUIT] < min(1.5 * head, dressed):
        return np.where(indices == Label.JUMPSUIT, np.uint8(Label.FACE), indices)
    return indices


def assign_left_right(parse: Parse, points: Points) -> Parse:
    """Each pixel of an arm, a leg or a shoe takes the side of the nearer limb."""
    sided = parse.copy()
    for pair, right, left in ((ARMS, 2, 5), (LEGS, 8, 11), (SHOES, 8, 11)):
        rows, columns = np.nonzero(mask_of(parse, pair))
        places = np.column_stack([columns, rows]).astype(np.float32)
        to_right, to_left = (distance_to_bones(places, points[n : n + 3]) for n in (right, left))
        sided[rows, columns] = np.where(to_right < to_left, *pair)
    return sided


def most_common(labels: NDArray[np.uint8]) -> int:
    return int(np.bincount(labels.ravel(), minlength=1).argmax())


def resize(parse: Parse, size: Size) -> Parse:
    return np.asarray(Image.fromarray(parse).resize(size, Image.Resampling.NEAREST))


def parts_of(parse: Parse) -> NDArray[np.uint8]:
    return _PART_OF_LABEL[parse]


def mask_of(labels: NDArray[np.uint8], wanted: Iterable[int]) -> NDArray[np.bool_]:
    """As `np.isin`, which is ten times slower for so few values."""
    mask = np.zeros(labels.shape, bool)
    for label in wanted:
        mask |= labels == int(label)
    return mask


def worn(parts: NDArray[np.uint8]) -> list[Part]:
    areas = np.bincount(parts.ravel(), minlength=len(Part))
    return [part for part in GARMENTS if areas[part] > _MIN_AREA[part] * areas[1:].sum()]


def wearing_order(parts: NDArray[np.uint8], norm_points: Points) -> list[Part]:
    """From the innermost. The top is tucked in if the bottom shows just above the hips."""
    waist = _labels_near(parts, _along_torso(norm_points, 0.0, 0.15), 0.02)
    tucked = np.sum(waist == Part.BOTTOM) > np.sum(waist == Part.TOP)
    return list(GARMENTS if tucked else UNTUCKED)


def as_picture(parse: Parse) -> Image.Image:
    """A palette picture: the numbers for programs, and colours for people."""
    picture = Image.fromarray(parse)
    picture.putpalette([value for colour in _PALETTE for value in colour])
    return picture


def _along_torso(norm_points: Points, start: float, end: float) -> Points:
    """A few points on the line from the hips (0) to the neck (1)."""
    neck, hips = torso(norm_points)
    return np.asarray(hips + np.linspace(start, end, 4)[:, None] * (neck - hips), np.float32)


def _labels_near(labels: NDArray[np.uint8], norm_points: Points, reach: float) -> NDArray[np.uint8]:
    height, width = labels.shape
    around = norm_points[visible(norm_points)][:, None] + [[-reach, 0], [0, 0], [reach, 0]]
    x, y = (around.reshape(-1, 2) * (width, height)).astype(int).T
    return np.asarray(labels[y.clip(0, height - 1), x.clip(0, width - 1)])
