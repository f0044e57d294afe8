import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
import qrcode
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from genkit.qr import decoders
from genkit.qr.perspective import SQUARE, homographies, mapped
from genkit.qr.recognising import recognise
from genkit.qr.straightening import straighten
from genkit.runtime.errors import InputError
from tests.conftest import genkit, needs_shared
from tests.random_models import SHARED, pixels

URL = "https://example.com/genkit"
TILTED = np.array([(520, 90), (640, 400), (290, 520), (200, 170)], float)


def plain(box_size=8, **colours):
    """Version 3, so 29 modules and a quiet zone of 4."""
    code = qrcode.QRCode(3, box_size=box_size)
    code.add_data(URL)
    return code.make_image(**colours).get_image().convert("RGB")


def scene(size):
    picture = ImageOps.colorize(Image.linear_gradient("L").resize(size), "navy", "orange")
    ImageDraw.Draw(picture).ellipse((200, 180, 420, 400), "yellow", "black", 8)
    return picture


def photographed(sheet, corners=TILTED, frame=(800, 600)):
    """On a table and lit from one side; and the homography from the sheet to the photograph."""
    matrix = homographies(SQUARE * sheet.size, corners)
    centres = homographies(SQUARE * sheet.size - 0.5, corners - 0.5)
    seen = cv2.warpPerspective(np.asarray(sheet), centres, frame, borderValue=(120, 80, 50))
    light = np.linspace(0.45, 0.95, frame[0])[:, None]
    grain = np.random.default_rng(0).normal(0, 2, (*frame[::-1], 1))
    lit = cv2.GaussianBlur(seen, (0, 0), 0.8) * light + grain
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8)), matrix


def every_decoder_says(path, payload):
    grey = Image.open(path).convert("L")
    return all(
        [read.text for read in decode(grey)] == [payload]
        for decode in decoders.available().values()
    )


def repaired(picture, *options):
    picture.save("code.png", compress_level=1, dpi=(300, 300))
    return genkit("qrart", "--repair", "code.png", "--json", *options)


def modules(picture, box):
    """Which are dark, by each one's mean."""
    return np.array(picture.convert("L").resize((29, 29), Image.Resampling.BOX, tuple(box))) < 128


UPRIGHT = modules(plain(), (32, 32, 264, 264))


def test_a_good_code_is_left_alone():
    run = repaired(plain())
    assert pixels(run.record["output"]) == pixels("code.png") and "already" in run.err
    assert run.record["corrections"] == []


@pytest.mark.parametrize(
    ("fault", "corrections"),
    [
        (ImageOps.invert, ["inverted"]),
        (ImageOps.mirror, ["flipped"]),
        (lambda code: ImageOps.flip(ImageOps.invert(code)), ["flipped", "inverted"]),
    ],
)
def test_an_inverted_or_mirrored_code_comes_back_pixel_for_pixel(fault, corrections):
    run = repaired(fault(plain()))
    result = Image.open(run.record["output"])
    assert result.tobytes() == plain().tobytes() and round(result.info["dpi"][0]) == 300
    assert run.record["corrections"] == corrections
    assert all(word in run.err for word in corrections) and "already" not in run.err


def test_inverting_keeps_the_hue():
    picture = plain(fill_color="white", back_color="navy")
    result, _ = straighten(picture, recognise(picture, None))
    (red, green, blue), ink = result.getpixel((0, 0)), result.getpixel((36, 36))
    assert 220 < red == green < blue and ink == (0, 0, 0)


def test_a_photographed_code_comes_back_upright_on_white_paper():
    run = repaired(photographed(plain())[0])
    result = Image.open(run.record["output"])
    assert np.array_equal(modules(result, run.record["code_box"]), UPRIGHT)
    assert run.record["corrections"] == ["straightened"] and "straightened" in run.err
    margin = np.array(result)[:, : int(run.record["code_box"][0]) - 10]
    assert margin.mean() > 240 and result.info["dpi"] == pytest.approx((300, 300), abs=0.1)


@pytest.mark.parametrize("fault", [ImageOps.mirror, ImageOps.invert])
def test_a_painted_code_that_no_decoder_finds_is_located_precisely(fault):
    code = plain(12)
    ImageDraw.Draw(code).rectangle((58, 58, 122, 122), "gray")
    painted = Image.blend(scene(code.size), code.filter(ImageFilter.GaussianBlur(2)), 0.4)
    photo, matrix = photographed(fault(painted))
    assert not decoders.zxing(photo.convert("L"))
    found = recognise(photo, URL)
    corners = mapped(np.linalg.inv(matrix), found.outline.corners) / 12 - 4
    mirrored = fault is ImageOps.mirror
    assert corners == pytest.approx(29 * SQUARE[[1, 0, 3, 2] if mirrored else ...], abs=0.07)
    result, straight = straighten(photo, found)
    assert result.width / straight.own.grid.width == pytest.approx(37, abs=1)  # the whole sheet


def test_curled_paper_is_flattened():
    y, x = np.indices((444, 444), np.float32)
    curled = cv2.remap(np.asarray(plain(12)), x, y + 16 * ((x / 222 - 1) ** 2 - 0.5), 1, None, 1)
    photo, _ = photographed(Image.fromarray(curled))
    result, found = straighten(photo, recognise(photo, None))
    means = np.array(result.convert("L").resize((29, 29), Image.Resampling.BOX, found.own.grid.box))
    assert means[UPRIGHT].max() < 90 and means[~UPRIGHT].min() > 165


def test_a_picture_without_a_code_is_refused():
    with pytest.raises(InputError, match="no grid"):
        recognise(scene((480, 480)).resize((120, 120)), URL)


@needs_shared
def test_a_published_code_is_found_in_a_photograph_of_its_mirror_image():
    folder = SHARED / "data" / "ai_qr"
    row = next(csv.DictReader((folder / "payloads.csv").read_text().splitlines()))
    picture = Image.open(folder / row["file"])
    photo, _ = photographed(ImageOps.mirror(picture).reduce(2))
    upright, found = recognise(picture, row["payload"]), recognise(photo, row["payload"])
    assert found.outline.mirrored and found.confirmed and not upright.outline.crooked
    assert found.symbol.describe() == upright.symbol.describe()


def broken_code(payload, version, level, mask, turns):
    """A code made elsewhere: faint, smudged, off-centre, and with a finder painted over."""
    code = qrcode.QRCode(version, level, box_size=12, border=0, mask_pattern=mask)
    code.add_data(payload)
    drawn = code.make_image().get_image().convert("RGB")
    ImageDraw.Draw(drawn).rectangle((10, 10, 74, 74), "gray")
    picture = scene((760, 700))
    box = (130, 60, 130 + drawn.width, 60 + drawn.height)
    drawn = drawn.rotate(90 * turns).filter(ImageFilter.GaussianBlur(2))
    picture.paste(Image.blend(picture.crop(box), drawn, 0.4), box)
    return picture


@pytest.mark.parametrize(
    ("payload", "version", "level", "mask", "turns"),
    [(URL, 3, "Q", 2, 0), ("tel:" + "1234567890" * 3, 4, "H", 7, 1), (URL, 8, "M", 4, 3)],
)
def test_repair_finds_the_codes_own_symbol(payload, version, level, mask, turns):
    picture = broken_code(payload, version, getattr(qrcode, f"ERROR_CORRECT_{level}"), mask, turns)
    found = recognise(picture, None)
    own, side = found.own, 12 * found.symbol.side
    assert own.symbol.describe() == {
        "version": version,
        "level": level,
        "mask": mask,
        "turns": turns,
    }
    assert own.grid.box == pytest.approx((130, 60, 130 + side, 60 + side), abs=0.8)
    assert found.payload == payload


def test_repair_changes_little_and_keeps_the_text():
    before = broken_code(URL, 3, qrcode.ERROR_CORRECT_Q, 2, 1)
    assert not decoders.zxing(before.convert("L"))
    record = repaired(before).record
    assert every_decoder_says(record["output"], URL) and record["score"] >= 0.9
    assert np.abs(np.array(Image.open(record["output"]), float) - np.array(before)).mean() < 10
    genkit("qrart", "--repair", "code.png", "--url", "other").refused(URL)


def covered(box, fill="white", text=URL, level=qrcode.ERROR_CORRECT_M):
    """A code that no longer decodes. `box` is in modules."""
    code = qrcode.make(text, box_size=4, error_correction=level).get_image().convert("RGB")
    x0, y0, x1, y1 = (4 * (4 + edge) for edge in box)
    if fill == "noise":
        blotches = np.random.default_rng(0).integers(0, 256, (7, 7), np.uint8)
        fill = Image.fromarray(blotches).resize((x1 - x0, y1 - y0), Image.Resampling.BICUBIC)
    code.paste(fill, (x0, y0, x1, y1))
    assert not decoders.zxing(code.convert("L"))
    return code


def refuses(code, typo):
    with pytest.raises(InputError, match=f"(contradict|says) '{typo}'".replace("?", r"\?")):
        recognise(code, typo)
    return True


@pytest.mark.parametrize(
    ("box", "fill"),
    [((9, 9, 22, 21), "white"), ((9, 9, 22, 21), "noise"), ((17, 9, 29, 29), "black")],
    ids=["a sticker", "a logo", "the text's own modules"],
)
def test_repair_takes_the_right_text_from_url_and_refuses_a_typo(box, fill):
    code = covered(box, fill)
    assert refuses(code, URL.replace("exa", "eya")) and refuses(code, URL[:-1])
    assert recognise(code, URL).confirmed


def test_faint_modules_on_the_wrong_side_are_outvoted_by_the_clear_ones():
    grey = np.array(plain(1).convert("L"))
    faint = np.zeros(grey.shape, bool)
    faint[13:33, 13:33] = np.random.default_rng(0).random((20, 20)) < 0.12
    grey[faint] = np.where(grey[faint], 100, 155)
    code = ImageOps.mirror(Image.fromarray(grey).resize((222, 222), Image.Resampling.NEAREST))
    assert not decoders.zxing(code) and recognise(code, None).payload == URL


def test_a_code_that_does_not_decode_asks_for_its_text():
    repaired(covered((9, 9, 22, 21))).refused("Nothing in the picture decodes", "--url")


def test_a_typo_in_the_last_block_of_a_long_text_is_refused():
    text = f"{URL}/a/long/path/that/fills/several/blocks?id=a1"
    code = covered((10, 10, 32, 31), text=text, level=qrcode.ERROR_CORRECT_Q)
    assert refuses(code, text[:-1] + "3") and recognise(code, text).payload == text


def test_with_its_parity_hidden_the_text_is_held_against_its_own_modules():
    code = covered((0, 9, 12, 17), "black", level=qrcode.ERROR_CORRECT_L)
    repaired(code, "--url", URL.replace("exa", "eya")).refused("contradict")
    assert not list(Path().glob("*repaired*"))
    run = repaired(code.resize((264, 264), Image.Resampling.NEAREST), "--url", URL)
    assert "could not be checked" in run.err and every_decoder_says(run.record["output"], URL)


def test_hidden_padding_does_not_excuse_a_typo_in_a_plain_code():
    code = covered((6, 0, 18, 25), level=qrcode.ERROR_CORRECT_L)
    assert refuses(code, URL[:-1] + "x") and recognise(code, URL).payload == URL


def test_repair_refuses_too_large_a_picture_from_its_header():
    Image.new("1", (9000, 8000)).save("whole.png")
    Path("header.png").write_bytes(Path("whole.png").read_bytes()[:100])
    genkit("qrart", "--repair", "header.png").refused("67 megapixels")
