"""What it costs, in looks, to make each module dark or light; and which ones to leave wrong."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from genkit.qr import shadows
from genkit.qr.colour import Colours, printed
from genkit.qr.grid import LUMA, Grid, local_mean
from genkit.qr.lattice import CROSS, Lattice
from genkit.qr.markers import marker_modules
from genkit.qr.strength import Strength
from genkit.qr.structure import Bits, Floats, Role
from genkit.qr.symbol import Symbol

_KEPT = 1000.0  # the weight of a pixel that may not change
PROTECTED = 450.0  # and of one that changes only when error correction has run out
_LIKELY_WRONG, _SURELY_WRONG = 50, 500  # as the cost of a codeword that may not change
_MARKER_COST = 0.6  # of a module under a marker, which hides the picture whatever its colour
_PRICE_OF_EXPOSURE = 3.0  # of as many protected codewords again as a block can correct
_SCATTERED = 0.2  # the share of light modules in a solid dark area
SALIENT = 2.0  # times the mean weight: faces and lettering


@dataclass(frozen=True)
class Costs:
    """A picture on a lattice, with an estimate of what a projection will cost there."""

    lattice: Lattice
    rgb: Floats
    weight: Floats  # of each pixel, about 1 on average
    kept: Bits  # the pixels that may not change
    module_weight: Floats
    light: Floats  # what each module costs in that colour
    dark: Floats

    @classmethod
    def of(
        cls, picture: Image.Image, grid: Grid, salient: Floats, keep: Image.Image | None = None
    ) -> "Costs":
        lattice = Lattice.around(grid, picture.size)
        rgb, weight = lattice.resample(picture), lattice.resample(Image.fromarray(salient))
        weight = weight / lattice.inner_means(weight.clip(max=SALIENT**2)).mean()
        kept = lattice.resample(keep) > 0 if keep else np.zeros(lattice.shape, bool)
        centres = cv2.GaussianBlur(weight + np.float32(_KEPT) * kept, (0, 0), 0.15 * lattice.pitch)
        module_weight = lattice.centres(centres)
        light, dark = module_weight * _visibility(Colours(rgb), lattice)
        return cls(lattice, rgb, weight, kept, module_weight, light, dark)

    @property
    def protected(self) -> Bits:
        """The modules on a logo, or on what is kept."""
        return self.module_weight > PROTECTED / 4

    def wishes(self, crisp: bool) -> Floats:
        """How much better dark is than light at each module."""
        wish = self.light - self.dark
        if crisp:
            # A wide window reads a solid dark area as light, and shapes cannot shade it.
            solid = local_mean((wish > 0).astype(np.float32), 5) > 0.85
            scattered = np.random.default_rng(0).random(wish.shape) < _SCATTERED
            return np.where(solid & scattered & (self.module_weight < PROTECTED / 10), -wish, wish)
        dark = shadows.shadow(self.lattice.inner_means(self.rgb @ LUMA))
        lights = shadows.spread_out(wish, dark & (self.module_weight < SALIENT**2))
        return np.where(lights, -abs(wish), wish)

    def own(self, symbol: Symbol) -> Floats:
        """What each module costs in this symbol."""
        return np.where(symbol.dark, self.dark, self.light)

    def _by_block(self, symbol: Symbol) -> list[Floats]:
        own = self.own(symbol).ravel()
        return [own[block.modules].reshape(-1, 8).sum(axis=1) for block in symbol.blocks]

    def correction_needed(self, symbol: Symbol, at_least: bool = False) -> float:
        """The share of the worst block's error correction that goes on what is kept."""
        limit = _SURELY_WRONG if at_least else _LIKELY_WRONG
        blocks = zip(self._by_block(symbol), symbol.blocks, strict=True)
        return max(float((own > limit).sum()) / block.correctable for own, block in blocks)

    def covers_finder(self, symbol: Symbol) -> bool:
        kept = self.lattice.inner_means(self.kept.astype(np.float32))
        return bool((kept[symbol.roles == Role.FINDER] > 0.15).any())

    def given_up(self, symbol: Symbol, strength: Strength) -> Bits:
        """The modules of each block's dearest codewords, which error correction is left to mend."""
        chosen = np.zeros(symbol.side**2, bool)
        for own, block in zip(self._by_block(symbol), symbol.blocks, strict=True):
            forced = min((own > _LIKELY_WRONG).sum(), strength.protection * block.correctable)
            dearest = np.argsort(-own, stable=True)[: np.count_nonzero(own)]
            dearest = dearest[: int(max(strength.budget * block.correctable + 1e-6, forced))]
            modules = block.modules.reshape(-1, 8)[dearest]
            # A protected module may yet read right, so its codeword's others are made to.
            is_cheap = self.module_weight.ravel()[modules] < _LIKELY_WRONG / 5
            chosen[modules] = ~(is_cheap & (own[dearest, None] > _LIKELY_WRONG))
        return chosen.reshape(symbol.side, -1)

    def must_read(self, symbol: Symbol, strength: Strength) -> Bits:
        needed = ~self.given_up(symbol, strength)
        if not strength.framed:  # other scanners count modules by the finders' size
            needed &= (symbol.roles != Role.TIMING) | (self.module_weight < SALIENT)
        return needed & (self.module_weight < _KEPT / 2)

    def total(self, symbol: Symbol, strength: Strength) -> float:
        """For each module."""
        own = self.own(symbol)
        timing = symbol.roles == Role.TIMING
        covered = marker_modules(symbol, strength)
        own = np.where(covered, _MARKER_COST * self.module_weight**1.5 + own / 2, own)
        own[timing & ~covered] = own[timing & ~covered].clip(max=SALIENT)
        total = float(own[~self.given_up(symbol, strength)].sum()) / symbol.side**2
        # Whatever the estimate says, a protected module is safe only if it may be misread.
        return total + _PRICE_OF_EXPOSURE * max(symbol.correction_used(self.protected) - 0.8, 0)


def _visibility(colours: Colours, lattice: Lattice) -> Floats:
    """(2, side, side): of the change that makes each module light, and dark, to every scanner."""
    grey = colours.grey
    texture = np.maximum(lattice.inner_means(grey**2) - lattice.inner_means(grey) ** 2, 0)
    shortfalls = []
    for tone in (grey, printed(grey) + colours.print_shift(grey)):
        means = lattice.inner_means(tone)
        seen = cv2.GaussianBlur(tone, (0, 0), 0.22 * lattice.pitch)
        samples = [lattice.centres(seen, *offset) for offset in CROSS]
        samples = [np.min(samples, axis=0), np.max(samples, axis=0)]
        by_finders = np.clip(means.mean(), 0.4, 0.6)
        # Marks of the other colour draw a local threshold towards the finders'.
        local = [0.75 * local_mean(means, window) + 0.25 * by_finders for window in (4, 9)]
        shortfalls += [bar - sample for bar in (by_finders, *local) for sample in samples]
    needed = np.array([np.max(shortfalls, axis=0), -np.min(shortfalls, axis=0)]) + 0.04
    energy = np.maximum(needed, 0) ** 2
    lost_structure = energy / (energy + 8 * (2 * texture + 0.03**2))
    visibility: Floats = lost_structure + 2 * energy
    return visibility
