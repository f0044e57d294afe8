"""Try-on by warping: erase what goes, then composite skin and garments from the innermost out."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from genkit.person import parses
from genkit.person.dior.wardrobe import Layer, Outfit, own_order
from genkit.person.parses import GARMENTS, Label, Part
from genkit.person.warp import canvas, checks, flat, hair, light, masks
from genkit.person.warp.bare import BareBody
from genkit.person.warp.body import WAIST, WRIST
from genkit.person.warp.canvas import Canvas, Piece, Texture
from genkit.person.warp.figure import ParsedPerson
from genkit.person.warp.fitting import GarmentWarp, shoulders_of
from genkit.person.warp.garment import Garment, shown_from, worn_garment
from genkit.person.warp.masks import Field, Mask
from genkit.person.warp.skin import Skin

_MEETS = 0.22  # a top this far short of the bottom is lengthened to meet it
_RIM = 0.016  # torso lengths past a parse's edge that still have the old garment's colour


@dataclass(frozen=True, eq=False)
class _LayerPieces:
    """One layer's pieces."""

    layer: Layer
    body: list[Piece]
    sleeves: list[Piece]


def dress(outfit: Outfit) -> tuple[Canvas, list[checks.Problem]]:
    """The dressed crop of the wearer's photo, and what is wrong with it."""
    return _OutfitCompositor(outfit).dress()


class _OutfitCompositor:
    def __init__(self, outfit: Outfit) -> None:
        self.wearer = wearer = ParsedPerson(outfit.wearer, in_two_pieces=outfit.in_two_pieces)
        self.before, self.problems = own_order(outfit.wearer), list[checks.Problem]()
        self.layers = [x for x in outfit.layers if x.donor or self._is_worn(x.part)]
        self.kept = [layer.part for layer in self.layers if not layer.donor]
        self.garments = {
            n: self._garment(layer)
            for n, layer in enumerate(self.layers)
            if layer.part != Part.HAIR
        }
        if self._skirt_is_covered():
            self.kept.remove(Part.BOTTOM)
        self.light, self.shoulders = light.shading(wearer), shoulders_of(wearer)
        self.erased = erase_mask(wearer, self._taken_off()) | self._inside_sleeves()
        self.front = wearer.face | wearer.mask_of(Label.HAT) | wearer.carried & ~self.erased
        self.bare = BareBody(wearer, self.erased, Skin(wearer, self.erased, self.light[0]))

    def _is_worn(self, part: Part) -> bool:
        """A belt, or a scrap below a hem, is too little to draw a bottom from."""
        least = 0.07 * self.wearer.crop.unit**2 if part is Part.BOTTOM else 0
        shown = self.wearer.parts == part
        return bool(shown.sum() > least or shown[-1].any())

    def _skirt_is_covered(self) -> bool:
        """By a new dress, which would otherwise bulge round it."""
        pairs = itertools.combinations(self.garments.items(), 2)
        return any(
            self.layers[m] == Layer(Part.BOTTOM)
            and skirt.label == Label.SKIRT
            and self.layers[n].donor
            and dress.part is Part.TOP
            and dress.length > max(skirt.length - 0.25, 1.45)
            for (m, skirt), (n, dress) in pairs
        )

    def _garment(self, layer: Layer) -> Garment:
        if not layer.donor:
            return worn_garment(self.wearer, layer.part, self.before)
        if not layer.donor.has_wearer:
            self.problems += checks.flat_garment_fits(layer.donor.name, self.wearer)
            return flat.flat_garment(layer.donor, layer.part)
        donor = ParsedPerson(layer.donor, margin=0.1)
        self.problems += checks.same_view(donor, self.wearer)
        return worn_garment(donor, layer.part, own_order(layer.donor))

    def _own(self, parts: Sequence[Part]) -> Mask:
        return parses.mask_of(self.wearer.parts, parts)

    def _taken_off(self) -> Mask:
        """With the hem of a top that is now tucked in."""
        wearer = self.wearer
        removed = self._own([part for part in GARMENTS if part not in self.kept])
        for n, layer in enumerate(self.layers):
            if layer == Layer(Part.TOP) and (hem := self._hem(n)) and self._bottom_over(n):
                removed |= self._own([Part.TOP]) & (wearer.w.imag > hem) & ~wearer.in_front
            if layer.part is Part.HAIR and layer.donor:
                removed &= ~hair.beard(wearer)
        return removed

    def _inside_sleeves(self) -> Mask:
        """Skin and old sleeves that new ones go over, and that must not stick out of them."""
        wearer, inside = self.wearer, np.zeros_like(self.wearer.face)
        for n, garment in self.garments.items():
            if self.layers[n].donor and garment.part is not Part.BOTTOM:
                inner = [x.part for x in self.layers[:n] if not x.donor and x.part != Part.BOTTOM]
                for arm, sleeve in zip(wearer.arms, garment.tubes, strict=False):
                    along = (arm.w.imag > 0.15) & (arm.w.imag < min(sleeve.end, WRIST) - 0.15)
                    inside |= along & (arm.skin | arm.mask & self._own(inner))
        return np.asarray(inside | masks.dilate(inside, 2) & (wearer.labels == 0))

    def _bottom_over(self, n: int) -> list[int]:
        return [m for m in range(n + 1, len(self.layers)) if self.layers[m].part is Part.BOTTOM]

    def _hem(self, n: int) -> float | None:
        """Where a top must end so that it meets the bottom, or goes into it."""
        top = self.garments[n]
        bottoms = [m for m, layer in enumerate(self.layers) if layer.part is Part.BOTTOM]
        if top.part is not Part.TOP or not bottoms or top.midriff:
            return None
        own = not self.layers[bottoms[-1]].donor
        shows = shown_from(self.wearer, 85) if own else self.garments[bottoms[-1]].waist + 0.02
        if self._bottom_over(n):
            was_tucked = self.before.index(Part.TOP) < self.before.index(Part.BOTTOM)
            waist = self.garments[bottoms[-1]].waist
            return (min(shows, waist + 0.1) if was_tucked or not own else WAIST + 0.04) + 0.04
        if top.tucked:
            return float(np.clip(shows + 0.03, 1, np.clip(1.25 * top.length, 1, 1.15)))
        return shows + 0.025 if 0 < shows + 0.025 - top.length < _MEETS else None

    def dress(self) -> tuple[Canvas, list[checks.Problem]]:
        wearer = self.wearer
        worn = [self._warp_layer(n) for n in range(len(self.layers))]
        tops = [n for n, layer in enumerate(self.layers) if layer.part is Part.TOP]
        top_donor = self.garments[tops[0]].figure if tops and self.layers[tops[0]].donor else None
        chest = self.bare.skin.trunk(
            self.shoulders, top_donor, worn[tops[0]].body[0] if tops else None
        )
        private = self.bare.private(chest=not tops)
        pieces = [*self.bare.legs(), chest, *private]
        pieces += [piece for one in worn if one.layer.part != Part.HAIR for piece in one.body]
        for side in (0, 1):
            sleeves = [one.sleeves[side] for one in worn if one.sleeves]
            pieces += self.bare.arm(side, sleeves, top_donor, self._in_jacket(side))
        pieces += [piece for one in worn for piece in one.sleeves]
        on_head = [piece for one in worn if one.layer.part is Part.HAIR for piece in one.body]
        pieces += on_head
        shown = dict(zip(pieces, canvas.visibility(pieces), strict=True))
        area = wearer.crop.unit**2
        self.problems += checks.nothing_exposed(wearer.name, [shown[p] for p in private], area)
        for one in worn:
            if one.layer.donor and one.layer.part is not Part.HAIR:
                found = [(piece, shown[piece]) for piece in (*one.body, *one.sleeves)]
                self.problems += checks.garment_shows(one.layer, wearer.name, found, area)
        covered = sum(shown[piece] for one in worn for piece in (*one.body, *one.sleeves)) > 0.5
        new_hair_or_scalp = sum(shown[piece] for piece in on_head) > 0.02
        drawn = Canvas(wearer.crop, wearer.labels)
        drawn.inpaint_background(self.erased, pieces)
        drawn.composite(pieces, (wearer.labels > 0) & ~self.erased & ~self.front & ~wearer.in_front)
        own_hair = (wearer.parts == Part.HAIR) & ~self.erased & ~covered
        drawn.soften(masks.dilate(self.erased, 1) & ~masks.erode(self.erased, 1))
        drawn.restore((self.front | own_hair) & ~np.asarray(new_hair_or_scalp))
        return drawn, self.problems

    def _warp_layer(self, n: int) -> _LayerPieces:
        wearer, layer = self.wearer, self.layers[n]
        earlier, later = (
            [x.part for x in some if not x.donor]
            for some in (self.layers[:n], self.layers[n + 1 :])
        )
        if not layer.donor and (layer.part is Part.HAIR or layer.part not in self.kept):
            return _LayerPieces(layer, [], [])
        if layer.donor and layer.part is Part.HAIR:
            donor = ParsedPerson(layer.donor, margin=0.2)
            self.problems += checks.same_view(donor, wearer)
            return _LayerPieces(layer, list(hair.pieces(donor, wearer, self.bare.skin)), [])
        garment, hem = self.garments[n], self._hem(n)
        beneath = self._own(earlier) & ~self.erased
        fit = GarmentWarp(
            wearer, garment, self.shoulders, self.light, beneath, hem, self._jacket_hem(n)
        )
        trunk, tubes = fit.trunk(), [fit.tube(side) for side in range(len(garment.tubes))]
        room = np.ones(wearer.crop.shape, np.float32)
        if not layer.donor:  # only what was hidden is drawn; the rest stays the photo's own
            room = self._uncovered(layer.part, earlier)
            own = Texture(wearer.crop, wearer.z, garment.cloth & ~self.erased)
            trunk, *tubes = (Piece(p.alpha, p.label, own) for p in (trunk, *tubes))
        arms = wearer.arms[0].mask | wearer.arms[1].mask
        over_all = self.front | self._own([p for p in later if p in (Part.JACKET, Part.HAIR)])
        over_body = over_all | self._own(later) | (arms & wearer.in_front)
        hands = wearer.mask_of(*parses.ARMS, Label.GLOVE) & np.logical_or.reduce(
            [(np.abs(arm.w - 1j * (WRIST + 0.25)) < 0.21) for arm in wearer.arms]
        )
        body = [trunk, *tubes] if layer.part is Part.BOTTOM else [trunk]
        body = [self._under(piece, over_body, room) for piece in body]
        sleeves = [] if layer.part is Part.BOTTOM else tubes
        sleeves = [self._under(piece, over_all | hands, room) for piece in sleeves]
        for side, sleeve in enumerate(sleeves):
            alpha = sleeve.alpha * self.bare.in_view(side)
            if Part.JACKET in later and self._in_jacket(side):
                alpha *= masks.blur(masks.dilate(self.erased & wearer.arms[side].mask, 3), 0.8)
            sleeves[side] = replace(sleeve, alpha=alpha)
        return _LayerPieces(layer, body, sleeves)

    def _uncovered(self, part: Part, now_under: list[Part]) -> Field:
        """Where an own garment may be drawn on: what lay over it, and has gone or is now under."""
        was_over = self.before[self.before.index(part) + 1 :]
        beside = {Part.TOP: [Part.BOTTOM], Part.BOTTOM: [Part.TOP]}.get(part, [])
        rim = masks.dilate(self._own([part]), self.wearer.crop.px(0.012))
        hid = masks.dilate(self._own([*was_over, *beside]), self.wearer.crop.px(0.07))
        if part is Part.JACKET:
            hid &= ~self._own([Part.TOP, Part.BOTTOM]) | self._own(was_over)
        moved = self._own([p for p in now_under if p in was_over])
        return masks.blur(masks.dilate(self.erased & (hid | rim) | moved, 3), 0.8)

    def _jacket_hem(self, n: int) -> float | None:
        """Of the wearer's own, if that goes over a borrowed layer."""
        outer = [m for m in self.garments if m > n and self.layers[m] == Layer(Part.JACKET)]
        return self.garments[outer[0]].length if outer and self.layers[n].donor else None

    def _in_jacket(self, side: int) -> bool:
        sleeve = (
            self._own([Part.JACKET])
            & ~self.erased
            & (np.abs(self.wearer.arms[side].w - 0.4j) < 0.2)
        )
        return bool(sleeve.sum() > 0.03 * self.wearer.crop.unit**2)

    def _under(self, piece: Piece, cover: Mask, room: Field) -> Piece:
        """Behind pixels that stay the photo's own, and in their shadow."""
        cover = cover & ~self.erased
        alpha = piece.alpha * room * ~cover
        if piece.shade is None:
            return replace(piece, alpha=alpha)
        shadow = canvas.shadow_of(cover.astype(np.float32), self.wearer.crop)
        return replace(piece, alpha=alpha, shade=piece.shade * (1 - 0.28 * shadow))


def erase_mask(wearer: ParsedPerson, removed: Mask) -> Mask:
    """With a rim, and whatever the parse missed of it. The face never goes."""
    px, on_hair = wearer.crop.px, wearer.parts == Part.HAIR
    removed = removed | _remnants(wearer, removed & ~on_hair)
    rim = masks.dilate(removed, px(_RIM)) & (wearer.labels == 0)
    rim |= masks.dilate(removed, px(_RIM / 2)) & ~(on_hair | wearer.carried) | removed
    if (removed & on_hair).sum() > 0.5 * on_hair.sum():  # stray strands
        rim |= masks.dilate(on_hair, px(0.04)) & (wearer.labels == 0)
    return np.asarray(rim & ~wearer.face & ~wearer.mask_of(Label.HAT))


def _remnants(wearer: ParsedPerson, removed: Mask) -> Mask:
    """Cuffs, hems, collars, and cloth between strands of hair, known by their colour."""
    px, found = wearer.crop.px, np.zeros_like(removed)
    inner, distance = masks.erode(removed, px(0.015)), masks.distance_from(removed) / px(1)
    kinds = (
        (wearer.labels == 0, 0.06, 8),
        (wearer.mask_of(*parses.SKIN), 0.06, 8),
        (wearer.parts == Part.BOTTOM, 0.06, 8),
        (wearer.parts == Part.HAIR, 0.03, 4),
        (wearer.carried, 0.03, 4),
    )
    for kind, reach, odds in kinds if inner.any() else ():
        beyond = kind & (distance > reach) & (distance < reach + 0.2)
        if beyond.any():
            found |= (
                kind
                & (distance <= reach)
                & masks.colour_likelier(wearer.crop.pixels, inner, beyond, odds)
            )
    on_hair = (wearer.parts == Part.HAIR) & (distance < 0.2)
    if inner.any() and (on_hair & (distance > 0.04)).any():  # in its shadow, only the hue tells
        brightest = reduce(np.maximum, wearer.crop.pixels.transpose(2, 0, 1))
        hues = 255 * (wearer.crop.pixels + 6) / masks.rgb(brightest + 6)
        found |= (
            on_hair
            & (distance <= 0.04)
            & masks.colour_likelier(hues, inner, on_hair & (distance > 0.04), 12)
        )
    return masks.flood_fill(removed, found & (masks.blur(found | removed, px(0.008)) > 0.55))
