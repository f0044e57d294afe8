"""The thresholds, the costs and the two ways of drawing a code."""

import cv2
import numpy as np
import pytest
import qrcode
import zxingcpp
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from skimage import data
from skimage.metrics import structural_similarity

from genkit.qr import binarisers, visibility
from genkit.qr.colour import Colours
from genkit.qr.composing import composed
from genkit.qr.grid import LUMA, Grid
from genkit.qr.lattice import Lattice
from genkit.qr.logos import Logo
from genkit.qr.master import Master
from genkit.qr.rendering import rendered
from genkit.qr.scanning import scan
from genkit.qr.settings import CodeSettings
from tests.conftest import genkit

URL = "https://example.com/genkit"


def made(picture, *options):
    picture.save("in.png", compress_level=1)
    record = genkit("qrart", "--url", URL, "--image", "in.png", *options, "--json").record
    return np.array(Image.open(record["output"]).convert("RGB")), record


def photo():
    return Image.fromarray(data.astronaut()).resize((768, 768), Image.Resampling.LANCZOS)


def logo():
    picture = Image.new("RGB", (768, 768), "white")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((310, 250, 460, 400), "#d62828")
    draw.text((384, 460), "Alto", "#003049", ImageFont.load_default(110), "mm", stroke_width=3)
    return picture


def blocks_by_hand(grey):
    points = np.zeros(np.array(grey.shape) // 8)
    for y, x in np.ndindex(points.shape):
        block = grey[8 * y : 8 * y + 8, 8 * x : 8 * x + 8].astype(float)
        points[y, x] = block.sum() // 64
        if np.ptp(block) <= 24:
            before = (points[y - 1, x] + 2 * points[y, x - 1] + points[y - 1, x - 1]) // 4
            points[y, x] = before if x and y and block.min() < before else block.min() // 2
    return np.lib.stride_tricks.sliding_window_view(points, (5, 5)).mean(axis=(2, 3))


@pytest.mark.parametrize("seed", range(4))
def test_the_block_rule_by_diagonals_is_the_rule_block_by_block(seed):
    rng = np.random.default_rng(seed)
    tiles = rng.integers(0, 256, rng.integers(3, 9, 2)).astype(np.uint8)
    grey = np.kron(tiles, np.ones((24, 24), np.uint8))[5:-3, 3:-5]
    found = binarisers.block_thresholds(grey)[2:-2, 2:-2]
    assert found == pytest.approx(blocks_by_hand(grey), abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_change_of_grey_keeps_the_hue(seed):
    rng = np.random.default_rng(seed)
    rgb, grey = rng.random((50, 3), np.float32), rng.uniform(0.05, 0.95, 50).astype("f")
    colours = Colours(rgb)
    after = colours.at(grey)
    assert after @ LUMA == pytest.approx(grey, abs=1e-5) and abs(after - 0.5).max() < 0.50001
    hues = [cv2.cvtColor(each[None], cv2.COLOR_RGB2HSV)[0, :, 0] for each in (rgb, after)]
    assert hues[0] == pytest.approx(hues[1], abs=0.1)
    assert colours.at(colours.grey) == pytest.approx(rgb, abs=1e-5)


def test_the_gradient_of_lost_structure_is_that_of_ssim(monkeypatch):
    monkeypatch.setattr(visibility, "_ENERGY", 0)
    monkeypatch.setattr(visibility, "_OUTLINE", 0)
    original, noise, nudge = np.random.default_rng(0).random((3, 40, 40))
    grey, nudge = 0.7 * original + 0.3 * noise, 1e-4 * np.pad(nudge[8:-8, 8:-8], 8)

    def lost(values):
        options = {"data_range": 1, "use_sample_covariance": False, "full": True}
        return (1 - structural_similarity(original, values, **options)[1]).sum()

    gradient = visibility.Visibility(original, np.ones_like(grey), 7).gradient(grey)
    change = lost(grey + nudge / 2) - lost(grey - nudge / 2)
    assert (gradient * nudge).sum() == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize("module", [4, 11.3, 30])
def test_no_change_on_the_lattice_is_no_change_to_the_picture(module):
    picture = photo()
    lattice = Lattice.around(Grid(33.5, 60, module, module, 21), picture.size)
    grey, markers = lattice.resample(picture) @ LUMA, np.zeros((*lattice.shape, 4), "f")
    same = rendered(picture, lattice, grey, grey, markers, np.zeros((21, 21), "f"))
    assert same.tobytes() == picture.tobytes()


def test_the_score_sees_what_only_lenient_decoders_forgive():
    plain = qrcode.make(URL, box_size=60).get_image().convert("L")
    assert scan(plain, strict=True).score == 1
    faint = plain.point(lambda level: 150 + level * 0.4).filter(ImageFilter.GaussianBlur(15))
    misses = scan(faint).misses
    assert "as saved/blocks" in misses and "as saved/zxing" not in misses
    inverted = scan(plain.point(lambda level: 255 - level))
    assert inverted.payload == URL and inverted.score <= 0.5


def test_a_photo_reads_by_every_threshold_and_keeps_its_face():
    result, record = made(photo())
    grey = Image.fromarray(result).convert("L")
    blocks = Image.fromarray(binarisers.by_blocks(np.asarray(grey)))
    assert zxingcpp.read_barcode(blocks, binarizer=zxingcpp.Binarizer.BoolCast).text == URL
    assert record["score"] >= 0.95 and record["code"]["shape"] is None
    small = [np.array(each.convert("L").reduce(3)) for each in (photo(), grey)]
    likeness = structural_similarity(*small, full=True)[1]
    assert likeness.mean() > 0.5 and likeness[45:82, 95:130].mean() > 0.75


def test_at_robustness_1_opencv_reads_the_file():
    result, record = made(photo(), "--robustness", 1)
    assert cv2.QRCodeDetector().detectAndDecode(result)[0] == URL
    assert record["strict_score"] >= 0.9
    assert genkit("scan", record["output"], "--strict", "--json").record["strict_score"] >= 0.8


def test_a_logo_stays_clean_and_lends_its_colour():
    result, record = made(logo())
    figure = (np.array(logo()) != 255).any(axis=-1)
    assert (result == np.array(logo())).all(axis=-1)[figure].mean() > 0.99
    assert record["code"]["ink"] in ("#003049", "#d62828") and record["score"] >= 0.95
    assert Logo.of(photo()) is None


def test_the_inside_of_a_letter_is_part_of_its_logo():
    picture = Image.new("RGB", (768, 768), "white")
    ImageDraw.Draw(picture).rectangle((60, 284, 560, 484), "#d62828")
    ImageDraw.Draw(picture).arc((580, 314, 720, 454), 30, 330, "#003049", 30)
    figure = Logo.of(picture).figure
    assert figure[384 // 3, 650 // 3] and not figure[200 // 3].any()


def test_a_wide_logo_is_shrunk_and_not_cropped():
    wide = Image.new("RGB", (1500, 500), "#f4efe1")
    ImageDraw.Draw(wide).ellipse((10, 10, 490, 490), "#d62828")
    ImageDraw.Draw(wide).rectangle((520, 100, 1490, 400), "#1d9bf0")
    result, _ = made(wide, "--size", 600)
    red, blue = ((result == colour).all(-1) for colour in ((214, 40, 40), (29, 155, 240)))
    assert red.sum() / blue.sum() == pytest.approx(np.pi * 240**2 / (970 * 300), rel=0.06)


def test_a_crop_moves_to_keep_a_face():
    tall = Image.fromarray(
        np.vstack([data.astronaut(), data.coffee()[:, :512], data.coffee()[:, :512]])
    )
    kept = composed(Master(tall), URL, CodeSettings()).picture
    assert np.array_equal(np.array(kept)[:100], np.array(tall)[:100]) and kept.size == (512, 512)


def test_a_studio_portrait_is_no_logo_though_a_trimmed_gradient_is():
    portrait = Image.new("RGB", (600, 600))
    portrait.paste(photo().resize((240, 360)), (180, 240))
    assert Logo.of(portrait) is None
    shaded = Image.new("RGB", (600, 600))
    shaded.paste(Image.linear_gradient("L").resize((120, 600)).point(lambda v: 60 + v / 2), (0, 0))
    shaded.paste("red", (590, 0, 600, 20))
    assert Logo.of(shaded)


def test_what_a_composition_cannot_spare_gets_a_notice(caplog):
    poster = Image.fromarray(data.coffee()).resize((400, 600))
    composed(Master(poster), URL, CodeSettings())
    composed(Master(logo()), URL, CodeSettings())
    assert "lettering" not in caplog.text and "cross the logo" not in caplog.text
    poster.paste("navy", (0, 0, 400, 120))
    ImageDraw.Draw(poster).text((200, 60), "JAZZ", "gold", ImageFont.load_default(100), "mm")
    composed(Master(poster), URL, CodeSettings())
    composed(Master(logo()), 6 * URL, CodeSettings())
    assert "lettering" in caplog.text and "cross the logo" in caplog.text


def test_a_blank_place_on_a_card_gets_an_ordinary_code_that_fits():
    card = Image.new("RGB", (1050, 600), "#f4efe1")
    ImageDraw.Draw(card).rectangle((0, 540, 1050, 600), "#14453d")
    place = "--fit", "whole", "--scale", 0.3, "--at", "0.8,0.5", "--width", "88.9mm"
    _, record = made(card, *place)
    assert (record["symbol"]["version"], record["symbol"]["turns"]) == (2, 0)
    assert record["code"]["standard_padding"] and record["min_width_mm"] < 88.9


def test_modules_take_the_inks_of_a_cmyk_logo():
    master = Master(Image.new("CMYK", (40, 40), (235, 186, 194, 0)))
    assert master.ink(master.picture.getpixel((0, 0))) == (235, 186, 194, 0)


@pytest.mark.parametrize("shape", ["square", "circle", "diamond"])
def test_crisp_modules_are_in_the_ink_alone(shape):
    white = Image.new("RGB", (400, 400), "white")
    result, record = made(white, "--ink", "#5a189a", "--shape", shape, "--size", 400)
    cover = (255 - result[..., 1:2]) / (255 - 0x18)
    assert abs(255 + cover * (np.array([0x5A, 0x18, 0x9A]) - 255) - result).max() < 3
    assert record["score"] >= 0.95


@pytest.mark.parametrize("ink", ["yellow", "#999", "orange", "#00c000"])
def test_a_light_ink_is_refused_with_one_that_would_do(ink):
    logo().save("in.png")
    run = genkit("qrart", "--url", URL, "--image", "in.png", "--ink", ink)
    run.refused("too little contrast")
    assert "contrast" not in genkit("qrart", "--ink", run.err.split("'")[-2]).err


@pytest.mark.parametrize("options", [(), ("--ink", "navy")])
def test_what_is_kept_is_untouched(options):
    mask = Image.new("1", (768, 768))
    ImageDraw.Draw(mask).ellipse((250, 60, 430, 290), 1)
    mask.save("mask.png")
    result, record = made(photo(), "--keep", "mask.png", *options)
    assert (result == np.array(photo()))[np.array(mask)].all() and record["score"] >= 0.9


@pytest.mark.parametrize(
    ("box", "word"), [((170, 170, 600, 600), "too large"), ((0, 0, 768, 100), "finder")]
)
def test_keeping_too_much_is_refused(box, word):
    mask = Image.new("1", (768, 768))
    mask.paste(1, box)
    mask.save("mask.png")
    grey = np.random.default_rng(0).integers(60, 200, (768, 768), np.uint8)
    Image.fromarray(grey).save("in.png")
    genkit("qrart", "--url", URL, "--image", "in.png", "--keep", "mask.png").refused(word)
