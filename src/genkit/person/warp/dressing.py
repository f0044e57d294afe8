"""Try-on by warping: take off what goes, then lay skin and garments from the innermost out."""

from dataclasses import dataclass, replace

import numpy as np

from genkit.person import parses
from genkit.person.dior.wardrobe import Layer, Outfit, own_order
from genkit.person.parses import GARMENTS, Label, Part
from genkit.person.warp import canvas, checks, flat, hair, light, masks
from genkit.person.warp.body import CROTCH, WAIST, WRIST
from genkit.person.warp.canvas import Canvas, Piece, Texture
from genkit.person.warp.figure import Figure
from genkit.person.warp.fitting import Fit, limb_alpha, limb_shadow, shoulders_of
from genkit.person.warp.garment import Garment, shown_from, worn_garment
from genkit.person.warp.masks import Field, Mask
from genkit.person.warp.skin import Skin

_RIM = 0.016  # torso lengths past a parse's edge that still have the old garment's colour
_MEETS = 0.22  # a top this far short of the bottom is lengthened to meet it
_UNDERWEAR = (52, 50, 56)


@dataclass(frozen=True, eq=False)
class _Worn:
    """One layer's pieces."""

    layer: Layer
    body: list[Piece]
    sleeves: list[Piece]


def dress(outfit: Outfit) -> tuple[Canvas, list[str]]:
    """The dressed crop of the wearer's photo, and what is wrong with it."""
    return _Dresser(outfit).dress()


class _Dresser:
    def __init__(self, outfit: Outfit) -> None:
        self.wearer = wearer = Figure(outfit.wearer, in_two_pieces=outfit.in_two_pieces)
        self.before, self.problems = own_order(outfit.wearer), list[str]()
        self.layers = [x for x in outfit.layers if x.donor or (wearer.parts == x.part).any()]
        self.kept = [layer.part for layer in self.layers if not layer.donor]
        self.garments = {
            n: self._garment(layer)
            for n, layer in enumerate(self.layers)
            if layer.part != Part.HAIR
        }
        self.light, self.shoulders = light.shading(wearer), shoulders_of(wearer)
        self.front = wearer.face | wearer.carried | wearer.having(Label.HAT)
        self.gone = self._taken_off()
        self.skin = Skin(wearer, self.gone, self.light[0])

    def _garment(self, layer: Layer) -> Garment:
        if not layer.donor:
            return worn_garment(self.wearer, layer.part, self.before)
        if not layer.donor.has_wearer:
            self.problems += checks.flat_garment_fits(layer.donor.name, self.wearer)
            return flat.flat_garment(layer.donor, layer.part)
        donor = Figure(layer.donor, margin=0.1)
        self.problems += checks.same_view(donor, self.wearer)
        return worn_garment(donor, layer.part, own_order(layer.donor))

    def _own(self, parts: list[Part]) -> Mask:
        return np.isin(self.wearer.parts, parts)

    def _taken_off(self) -> Mask:
        wearer, px = self.wearer, self.wearer.crop.px
        removed = self._own([part for part in GARMENTS if part not in self.kept])
        for n, layer in enumerate(self.layers):
            if layer == Layer(Part.TOP) and (hem := self._hem(n)) and self._bottom_over(n):
                removed |= self._own([Part.TOP]) & (wearer.w.imag > hem) & ~wearer.in_front
        removed |= self._remnants(removed)
        staying = self._own(self.kept) & ~removed
        rim = masks.dilated(removed, px(_RIM)) & ~(staying | wearer.having(*parses.SKIN))
        rim |= masks.dilated(removed, px(_RIM / 2))
        if Part.HAIR not in self.kept:
            rim |= masks.dilated(self._own([Part.HAIR]), px(0.04)) & (wearer.labels == 0)
        return np.asarray(rim & ~self.front & ~(staying & (wearer.parts == Part.HAIR)))

    def _remnants(self, removed: Mask) -> Mask:
        """Cuffs, hems and collars that the parse missed, known by their colour."""
        wearer, px = self.wearer, self.wearer.crop.px
        inner, near = masks.eroded(removed, px(0.015)), masks.dilated(removed, px(0.06))
        beyond = masks.dilated(near, px(0.15)) & ~near
        found = np.zeros_like(removed)
        kinds = [wearer.labels == 0, wearer.having(*parses.SKIN), wearer.parts == Part.BOTTOM]
        for kind in kinds if inner.any() else []:
            if (kind & beyond).any():
                found |= kind & near & masks.likelier(wearer.crop.pixels, inner, kind & beyond, 8)
        return masks.grown(removed, found & (masks.blurred(found | removed, px(0.012)) > 0.6))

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
            return (min(shows, 1.05) if was_tucked or not own else WAIST + 0.04) + 0.04
        if top.tucked:
            return float(np.clip(shows + 0.03, 1, np.clip(1.25 * top.length, 1, 1.15)))
        return shows + 0.025 if 0 < shows + 0.025 - top.length < _MEETS else None

    def dress(self) -> tuple[Canvas, list[str]]:
        wearer = self.wearer
        worn = [self._put_on(n) for n in range(len(self.layers))]
        private = self._private(worn)
        pieces = [*self._bare_legs(), self.skin.trunk(self.shoulders), *private]
        pieces += [piece for one in worn if one.layer.part != Part.HAIR for piece in one.body]
        pieces += [*self._bare_arms(worn), *(piece for one in worn for piece in one.sleeves)]
        pieces += [piece for one in worn if one.layer.part is Part.HAIR for piece in one.body]
        shown = dict(zip(pieces, canvas.visibility(pieces), strict=True))
        area = wearer.crop.unit**2
        self.problems += checks.nothing_exposed(wearer.name, [shown[p] for p in private], area)
        for one in worn:
            if one.layer.donor and one.layer.part is not Part.HAIR:
                found = [(piece, shown[piece]) for piece in (*one.body, *one.sleeves)]
                self.problems += checks.garment_shows(one.layer, wearer.name, found, area)
        covered = sum(shown[piece] for one in worn for piece in (*one.body, *one.sleeves)) > 0.5
        fringe = sum(shown[p] for p in pieces if p.label is Label.HAIR) > 0.02
        drawn = Canvas(wearer.crop, wearer.labels)
        drawn.erase(self.gone, pieces)
        drawn.lay(pieces, (wearer.labels > 0) & ~self.gone & ~self.front & ~wearer.in_front)
        own_hair = (wearer.parts == Part.HAIR) & (Part.HAIR in self.kept) & ~covered
        drawn.soften(
            masks.dilated(self.gone, 1) & ~masks.eroded(self.gone, 1) & (wearer.labels > 0)
        )
        drawn.restore((self.front | own_hair) & ~np.asarray(fringe))
        return drawn, self.problems

    def _put_on(self, n: int) -> _Worn:
        wearer, layer = self.wearer, self.layers[n]
        earlier, later = (
            [x.part for x in some if not x.donor]
            for some in (self.layers[:n], self.layers[n + 1 :])
        )
        if layer.part is Part.HAIR:
            if not layer.donor:
                return _Worn(layer, [], [])
            donor = Figure(layer.donor, margin=0.2)
            self.problems += checks.same_view(donor, wearer)
            return _Worn(layer, list(hair.pieces(donor, wearer, self.skin)), [])
        garment, hem = self.garments[n], self._hem(n)
        beneath = self._own(earlier) & ~self.gone
        fit = Fit(wearer, garment, self.shoulders, self.light, beneath, hem)
        trunk, tubes = fit.trunk(), [fit.tube(side) for side in range(len(garment.tubes))]
        room = np.ones(wearer.crop.shape, np.float32)
        if not layer.donor:  # only what was hidden is drawn; the rest stays the photo's own
            was_over = [p for p in earlier if self.before.index(p) > self.before.index(layer.part)]
            room = masks.blurred(masks.dilated(self.gone | self._own(was_over), 3), 0.8)
            own = Texture(wearer.crop, wearer.z, garment.cloth & ~self.gone)
            trunk, *tubes = (Piece(p.alpha, p.label, own) for p in (trunk, *tubes))
        elif Part.JACKET in later:
            room = self._inside_jacket()
        arms = wearer.arms[0].mask | wearer.arms[1].mask
        over_all = self.front | self._own([p for p in later if p in (Part.JACKET, Part.HAIR)])
        over_body = over_all | self._own(later) | (arms & wearer.in_front)
        hands = np.logical_or.reduce([a.skin & (a.w.imag > WRIST + 0.06) for a in wearer.arms])
        body = [trunk, *tubes] if layer.part is Part.BOTTOM else [trunk]
        body = [self._under(piece, over_body, room) for piece in body]
        sleeves = [] if layer.part is Part.BOTTOM else tubes
        sleeves = [self._under(piece, over_all | hands, room) for piece in sleeves]
        for side, sleeve in enumerate(sleeves):
            sleeves[side] = replace(sleeve, alpha=sleeve.alpha * self._in_view(side))
        return _Worn(layer, body, sleeves)

    def _inside_jacket(self) -> Field:
        """What is worn under a jacket does not show beside it."""
        wearer = self.wearer
        beside = masks.dilated(self._own([Part.JACKET]), wearer.crop.px(0.15)) & (
            wearer.labels == 0
        )
        return 1 - masks.blurred(beside & ~self.gone, 0.7)

    def _under(self, piece: Piece, cover: Mask, room: Field) -> Piece:
        """Behind pixels that stay the photo's own, and in their shadow."""
        cover = cover & ~self.gone
        alpha = piece.alpha * room * ~cover
        if piece.shade is None:
            return replace(piece, alpha=alpha)
        shadow = canvas.shadow_of(cover.astype(np.float32), self.wearer.crop)
        return replace(piece, alpha=alpha, shade=piece.shade * (1 - 0.28 * shadow))

    def _in_view(self, side: int) -> Field | float:
        """An arm whose hand does not show ends behind the body, or in a pocket."""
        arm = self.wearer.arms[side]
        hand = (arm.skin & (arm.w.imag > WRIST - 0.2)).sum() > self.wearer.crop.px(0.05) ** 2
        if hand and arm.shown:
            return 1.0
        start = 0.8 if arm.shown else 0.1
        # It stays within the old arm, and goes behind the trunk, more so the further down.
        crop, inside = self.wearer.crop, self.wearer.body.bare_trunk().depth(self.wearer.w)
        beyond = masks.blurred(masks.distance_from(arm.mask), 1.5) / crop.unit - 0.01
        return crop.edge(np.maximum(start + 0.15 - arm.w.imag, 0) - np.maximum(inside, beyond))

    def _lacks_hand(self, side: int) -> bool:
        """It was inside a sleeve that is now gone."""
        wearer = self.wearer
        arm, joint = wearer.arms[side], wearer.body.chains(legs=False)[side] + 2
        hand = np.abs(arm.w - 1j * (WRIST + 0.15)) < 0.1
        wrist = np.abs(arm.w - 1j * (WRIST - 0.03)) < 0.04
        if not (wearer.body.shown[joint] and hand.any() and wrist.any()) or arm.has_hand:
            return False
        beside = wearer.body.bare_trunk().depth(wearer.w[hand]).mean() < -0.03
        return bool(beside and self.gone[wrist].mean() > 0.7 and wearer.carried[hand].mean() < 0.2)

    def _bare_arms(self, worn: list[_Worn]) -> list[Piece]:
        pieces = []
        for side, (arm, label) in enumerate(zip(self.wearer.arms, parses.ARMS, strict=True)):
            end = max(arm.reach + 0.06, 0.3)
            alpha = limb_alpha(self.wearer, side, arm, self.skin.outline(arm), end)
            for sleeve in (one.sleeves[side] for one in worn if one.sleeves):
                # Or skin would show through the soft seam at the shoulder.
                alpha *= ~(masks.dilated(sleeve.alpha > 0.5, 5) & (arm.w.imag < 0.2))
                alpha *= ~((sleeve.alpha > 0) & (self.wearer.armhole(arm.w, side) < 0.03))
            piece = self.skin.limb(arm, alpha * self._in_view(side), label)
            if self._lacks_hand(side):
                pieces.append(self.skin.hand(arm.w, label))
            pieces.append(replace(piece, shadow=0.8 * limb_shadow(arm)))
        return pieces

    def _bare_legs(self) -> list[Piece]:
        pieces = []
        for side, (leg, label) in enumerate(zip(self.wearer.legs, parses.LEGS, strict=True)):
            alpha = limb_alpha(self.wearer, side, leg, self.skin.outline(leg), leg.last + 0.1)
            if (alpha * self.gone).any():
                pieces.append(
                    replace(self.skin.limb(leg, alpha, label), shadow=1.5 * limb_shadow(leg))
                )
        return pieces

    def _private(self, worn: list[_Worn]) -> list[Piece]:
        """Where no garment is known, the hips and chest get plain cloth, and never skin."""
        wearer = self.wearer
        depth, v = wearer.body.bare_trunk().depth(wearer.w) - 0.02, wearer.w.imag
        bands = [(WAIST + 0.1, CROTCH + 0.05)]
        bands += [(0.1, WAIST + 0.1)] * all(one.layer.part is not Part.TOP for one in worn)
        colours = np.full((*wearer.crop.shape, 3), _UNDERWEAR, np.float32)
        inside = [np.minimum(depth, np.minimum(v - first, last - v)) for first, last in bands]
        return [Piece(wearer.crop.edge(d) * self.gone, Label.PANTS, colours) for d in inside]
