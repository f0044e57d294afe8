"""The body under the old clothes: which parts of it are drawn, and how far."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from genkit.person import parses
from genkit.person.parses import Label
from genkit.person.warp import masks
from genkit.person.warp.body import CROTCH, WAIST, WRIST
from genkit.person.warp.canvas import Piece, Texture
from genkit.person.warp.figure import ParsedPerson
from genkit.person.warp.fitting import limb_alpha, limb_shadow
from genkit.person.warp.masks import Field, Mask
from genkit.person.warp.skin import Skin

_UNDERWEAR = (52, 50, 56)


@dataclass(frozen=True, eq=False)
class BareBody:
    wearer: ParsedPerson
    erased: Mask
    skin: Skin

    def arm(
        self, side: int, sleeves: Sequence[Piece], donor: ParsedPerson | None, in_jacket: bool
    ) -> list[Piece]:
        """`donor` wore the new top, and lends the shading of their own bare arm."""
        wearer, arm, label = self.wearer, self.wearer.arms[side], parses.ARMS[side]
        end = WRIST + (0.2 if arm.has_hand else 0.06)
        alpha = limb_alpha(wearer, side, arm, self.skin.outline(arm), end, slack=0)
        for sleeve in sleeves:  # or skin would show through the soft seam at the shoulder
            alpha *= ~(masks.dilate(sleeve.alpha > 0.5, 5) & (arm.w.imag < 0.2))
            alpha *= ~((sleeve.alpha > 0) & (wearer.armhole(arm.w, side) < 0.03))
        if in_jacket:  # only a forearm that comes out of its sleeve
            alpha *= arm.has_hand & (arm.w.imag > 0.6) & (arm.w.imag < WRIST + 0.03) & arm.mask
        piece = self.skin.limb(arm, alpha * self.in_view(side), label, donor)
        hand = [self._hand(side, donor)] if self._lacks_hand(side) and not in_jacket else []
        return [*hand, replace(piece, shadow=0.8 * limb_shadow(arm))]

    def legs(self) -> list[Piece]:
        """Down to where the real leg, a sock or a boot takes over."""
        pieces = []
        for side, (leg, label) in enumerate(zip(self.wearer.legs, parses.LEGS, strict=True)):
            real = leg.chart.unwrap(leg.mask & ~self.erased & (self.wearer.labels != Label.PANTS))
            rows = leg.chart.rows[real.sum(axis=1) > 10]
            end = min(rows[0] + 0.08 if len(rows) else 9, leg.last + 0.3)
            alpha = limb_alpha(self.wearer, side, leg, self.skin.outline(leg), end)
            if (alpha * self.erased).any():
                piece = self.skin.limb(leg, alpha, label)
                pieces.append(replace(piece, shadow=1.5 * limb_shadow(leg)))
        return pieces

    def private(self, chest: bool) -> list[Piece]:
        """Where no garment is known, the hips and the `chest` get plain cloth, and never skin."""
        wearer = self.wearer
        depth, v = wearer.trunk_depth - 0.02, wearer.w.imag
        bands = [(WAIST + 0.1, CROTCH + 0.05), *[(0.1, WAIST + 0.1)] * chest]
        colours = np.full((*wearer.crop.shape, 3), _UNDERWEAR, np.float32)
        inside = [np.minimum(depth, np.minimum(v - first, last - v)) for first, last in bands]
        return [Piece(wearer.crop.edge(d) * self.erased, Label.PANTS, colours) for d in inside]

    def in_view(self, side: int) -> Field | float:
        """An arm whose hand does not show ends behind the body, or in a pocket."""
        arm, crop = self.wearer.arms[side], self.wearer.crop
        if arm.shown and (arm.skin & (arm.w.imag > WRIST - 0.2)).sum() > crop.px(0.05) ** 2:
            return 1.0
        # It stays within the old arm, and goes behind the trunk, more so the further down.
        beyond = masks.blur(masks.distance_from(arm.mask), crop.px(0.02)) / crop.unit - 0.015
        free = np.maximum((0.95 if arm.shown else 0.25) - arm.w.imag, 0)
        return crop.edge(free - np.maximum(self.wearer.trunk_depth, beyond))

    def _hand(self, side: int, donor: ParsedPerson | None) -> Piece:
        """The mirror image of the other, or the donor's in the wearer's skin, if one hangs free."""
        wearer, label, w = self.wearer, parses.ARMS[side], self.wearer.arms[side].w
        lenders = [
            (wearer, wearer.arms[1 - side]),
            *((donor, arm) for arm in (donor.arms if donor else []) if donor),
        ]
        for owner, arm in lenders:
            hand = arm.skin & (arm.w.imag > WRIST - 0.06)
            whole = hand.sum() > owner.crop.px(0.15) ** 2 and arm.w.imag[hand].max() > WRIST + 0.22
            if whole and not (masks.dilate(hand, 3) & owner.carried).any():
                coords = arm.chart.to_xy(w)
                outline = masks.ramp(masks.blur(hand, 1), 0.4, 0.9)
                alpha = masks.remap(outline, coords) * (w.imag < 2)
                if owner is wearer:
                    return Piece(alpha, label, Texture(wearer.crop, coords, hand))
                return Piece(alpha, label, self.skin.shaded_as(owner, hand, coords))
        return self.skin.hand(w, label)

    def _lacks_hand(self, side: int) -> bool:
        """It was inside a sleeve that is now gone."""
        wearer = self.wearer
        arm, joint = wearer.arms[side], wearer.body.chains(legs=False)[side] + 2
        hand = np.abs(arm.w - 1j * (WRIST + 0.15)) < 0.1
        wrist = np.abs(arm.w - 1j * (WRIST - 0.03)) < 0.04
        if not (wearer.body.shown[joint] and hand.any() and wrist.any()) or arm.has_hand:
            return False
        beside = wearer.trunk_depth[hand].mean() < -0.03
        return bool(
            beside and self.erased[wrist].mean() > 0.7 and wearer.carried[hand].mean() < 0.2
        )
