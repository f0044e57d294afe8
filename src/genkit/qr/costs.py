"""What it costs, in looks, to make each module dark or light; and which codewords to give up."""

import cv2
import numpy as np

from genkit.qr.colour import Colours, printed
from genkit.qr.grid import local_mean
from genkit.qr.lattice import Lattice
from genkit.qr.structure import Bits, Floats
from genkit.qr.symbol import Symbol
from genkit.qr.tune import T

KEPT = 1000.0  # the weight of a pixel that may not change


def module_costs(colours: Colours, weight: Floats, lattice: Lattice) -> Floats:
    """(2, side, side): of light and of dark. An estimate of what the projection will find."""
    grey = colours.grey
    texture = np.maximum(lattice.inner_means(grey**2) - lattice.inner_means(grey) ** 2, 0)
    shortfalls = []
    for tone in (grey, printed(grey) + colours.print_shift(grey)):
        means = lattice.inner_means(tone)
        sample = lattice.centres(cv2.GaussianBlur(tone, (0, 0), 0.18 * lattice.pitch))
        whole = np.clip(means.mean(), T("lo", 0.25), T("hi", 0.6))
        # Marks of the other colour draw a local threshold towards the finders'.
        pull = T("pull", 0.25)
        for threshold in (whole, *((1 - pull) * local_mean(means, n) + pull * whole for n in (4, 9))):
            shortfalls.append(threshold - sample)
    needed = np.array([np.max(shortfalls, axis=0), -np.min(shortfalls, axis=0)]) + T("cm", 0.04)
    energy = np.maximum(needed, 0) ** 2
    lost = energy / (energy + T("ck", 8) * (2 * texture + 0.03**2))
    costs: Floats = (lost + T("ce", 2) * energy) * lattice.centres(
        cv2.GaussianBlur(weight, (0, 0), 0.2 * lattice.pitch)
    )
    return costs


def given_up(symbol: Symbol, costs: Floats, budget: float) -> Bits:
    """The modules of each block's dearest codewords, which error correction is left to mend."""
    chosen = np.zeros(symbol.side**2, bool)
    for block in symbol.blocks:
        codewords = block.modules.reshape(-1, 8)
        dearest = np.argsort(-costs.ravel()[codewords].sum(axis=1), stable=True)
        chosen[codewords[dearest[: int(budget * block.correctable + 1e-6)]]] = True
    return chosen.reshape(costs.shape)
