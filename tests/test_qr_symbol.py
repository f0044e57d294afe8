import numpy as np
import pytest
import qrcode
import torch
import zxingcpp
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from qrcode import util

from genkit.qr import decoders, loss, shadows, steering, structure, symbol
from genkit.qr.colour import Colours
from genkit.qr.grid import Grid
from genkit.qr.lattice import Lattice
from genkit.qr.scanner_model import ScannerModel
from genkit.qr.strength import Strength
from genkit.qr.structure import Level
from genkit.runtime.errors import InputError

URL = "https://example.com/genkit"


def plain(payload, version, level, mask=0, turns=0):
    bits = symbol.codewords(symbol.message_bits(payload, version), version, level)
    return symbol.lay_out(bits, version, level, mask, turns)


@pytest.mark.parametrize("version", range(1, 41))
def test_a_standard_symbol_is_the_one_that_qrcode_makes(version):
    level, mask = list(Level)[version % 4], version % 8
    theirs = qrcode.QRCode(version, level.code, border=0, mask_pattern=mask)
    theirs.add_data("a.b/c", optimize=0)
    assert plain("a.b/c", version, level, mask).dark.tolist() == theirs.get_matrix()


_PAYLOADS = st.one_of(
    st.text(min_size=1, max_size=40),
    st.text("0123456789", min_size=1, max_size=60),
    st.text(util.ALPHA_NUM.decode(), min_size=1, max_size=60),
)


@given(_PAYLOADS, st.sampled_from(Level), st.integers(0, 9), st.integers(0, 3), st.integers(0, 999))
def test_a_steered_symbol_says_the_payload_and_spends_no_correction(
    payload, level, more, turns, seed
):
    version = symbol.smallest_version(payload, level) + more
    wish = np.random.default_rng(seed).normal(size=(structure.side_of(version),) * 2)
    message = symbol.message_bits(payload, version)
    steered = list(steering.candidates(message, version, level, turns, wish))[seed % 8]
    (read,) = zxingcpp.read_barcodes(steered.render(4).rotate(-90 * turns), is_pure=True)
    assert read.bytes == payload.encode() and read.extra["UEC"] == 1
    free = max(structure.data_capacity(version, level) - symbol.fixed_length(message), 0)
    assert (steered.dark == (wish > 0))[steered.roles == structure.Role.DATA].sum() >= free


def test_steering_gets_the_most_wanted_modules():
    wish = np.full((37, 37), -0.01)
    wish[12:25, 12:25] = 1
    steered = next(steering.candidates(symbol.message_bits(URL, 5), 5, Level.L, 1, wish))
    standard = plain(URL, 5, Level.L, turns=1)
    assert steered.dark[12:25, 12:25].mean() > 0.85 > 0.65 > standard.dark[12:25, 12:25].mean()
    unsteered = steering.candidates(
        symbol.message_bits(URL, 5), 5, Level.L, 1, wish, steering.ALL_FIXED
    )
    assert np.array_equal(next(unsteered).dark, standard.dark)


@pytest.mark.parametrize(("version", "level"), [(2, Level.M), (5, Level.Q), (8, Level.H)])
def test_what_is_called_correctable_is_what_a_decoder_corrects(version, level):
    sound = plain("hello", version, level, turns=1)
    block = sound.blocks[-1]
    for errors in (block.correctable, block.correctable + 1):
        wrong = np.zeros(sound.side**2, bool)
        wrong[block.modules[::8][:errors]] = True
        wrong = wrong.reshape(sound.side, -1)
        damaged = symbol.Symbol(version, level, 0, sound.dark ^ wrong)
        assert (
            bool(decoders.zxing(damaged.render(3)))
            == sound.correctable(wrong)
            == (errors == block.correctable)
        )


def test_the_limit_is_exact_and_stated():
    assert symbol.smallest_version("x" * 2953, Level.L) == 40
    with pytest.raises(InputError, match="2,953"):
        symbol.smallest_version("x" * 2954, Level.L)
    with pytest.raises(InputError, match="at most 7 bytes"):
        symbol.smallest_version("x" * 8, Level.H, version=1)


def test_the_scanner_models_gradient_is_its_margins():
    rng = np.random.default_rng(0)
    picture = Image.fromarray(rng.integers(0, 256, (130, 110, 3), np.uint8))
    lattice = Lattice.around(Grid(8, 30, 4, 4, 21), picture.size)
    model = ScannerModel(picture, lattice, plain("a", 1, Level.L), Strength.at(1))
    grey, nudge = rng.random((2, *lattice.shape), np.float32)
    model.calibrate(Colours(lattice.resample(picture)), grey, np.ones_like(grey))
    # Print is quadratic in grey, so a central difference is exact.
    above, below = (model.margins(grey + share * nudge) for share in (0.5, -0.5))
    weights = [rng.normal(size=margins.shape).astype("f") for margins in above]
    change = sum(((a - b) * w).sum() for a, b, w in zip(above, below, weights, strict=True))
    assert (model.pull_back(grey, weights) * nudge).sum() == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_shadows_lights_keep_apart_and_leave_no_part_unlit(seed):
    rng = np.random.default_rng(seed)
    costs, allowed = rng.uniform(1, 2, (21, 21)), rng.random((21, 21)) < 0.8
    costs[10, 10], allowed[10, 10] = 0.5, True
    lights = shadows.spread_out(costs, allowed)
    distances = np.linalg.norm(np.argwhere(allowed)[:, None] - np.argwhere(lights), axis=-1)
    assert lights[10, 10] and not (lights & ~allowed).any() and distances.min(axis=1).max() < 2.3
    assert ((distances[lights[allowed]] < 2.3).sum(axis=1) == 1).all()


def test_the_scanning_loss_by_hand():
    grey = torch.tensor([[0.25, 0.9], [0.95, 0.1]])
    light = torch.tensor([[True, True], [False, False]])
    modules = grey[..., None, None].repeat(1, 1, 20, 20)
    modules[0, 1, :3] = 0  # off the centre of a module that is already right
    along = np.exp(-0.5 * ((np.arange(20) - 9.5) / 1.5) ** 2)
    kernel = np.outer(along, along) / along.max() ** 2  # the authors': it peaks at 1
    expected = kernel[kernel >= 0.1].sum() * (2 * 0.4 + 2 * 0.5) / 4
    assert loss.scanning_loss(modules, light).item() == pytest.approx(expected, rel=1e-4)
    smaller = grey[..., None, None].repeat(1, 1, 16, 16)
    assert loss.scanning_loss(smaller, light, 3).item() == pytest.approx(3 * expected, rel=1e-4)
