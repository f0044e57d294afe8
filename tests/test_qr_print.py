import json
import struct
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pypdfium2
import pytest
import qrcode
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, ImageFilter, ImageOps

from genkit.diffusion.settings import Size
from genkit.qr import decoders
from genkit.qr import from_picture as making
from genkit.qr.artwork import Artwork, Mark
from genkit.qr.framing import Framing
from genkit.qr.from_picture import from_picture
from genkit.qr.grid import Grid
from genkit.qr.lengths import parse_margin, parse_width
from genkit.qr.masks import read_mask
from genkit.qr.master import Master
from genkit.qr.page import Page
from genkit.qr.print_file import PrintFile
from genkit.qr.settings import CodeSettings, Fit, Format, Placement, Printing
from genkit.runtime.errors import InputError
from genkit.runtime.viewing import read_rendered
from tests.conftest import genkit

URL = "https://example.com/genkit"
QUICK = "--size", 300


def scene(size=(400, 300)):
    picture = ImageOps.colorize(Image.linear_gradient("L").resize(size), "skyblue", "orange")
    ImageDraw.Draw(picture).ellipse((150, 100, 250, 200), "tomato")
    return picture


@pytest.fixture(autouse=True)
def picture(in_an_empty_folder):
    scene().save("scene.png")


@pytest.fixture
def plain(monkeypatch):
    """A plain code in place of the slow projection. Lists what `finish` was given."""
    calls = []

    def finish(picture, payload, candidates, salient, settings, **given):
        calls.append(SimpleNamespace(**given))
        grid, symbol = candidates[0].grid, candidates[0].symbol
        box = [round(edge) for edge in grid.grown(1).box]
        lightened = picture.copy()
        lightened.paste((240, 240, 240), box)
        marks = tuple(
            Mark(
                *(np.array(grid.box[:2]) + grid.width * (place[::-1] + 0.5)),
                *[grid.width] * 2,
                0,
                (0, 0, 0),
            )
            for place in np.argwhere(symbol.dark)
        )
        described = {"symbol": symbol.describe(), "code_box": grid.box}
        return SimpleNamespace(
            artwork=Artwork(lightened, marks), candidate=candidates[0], describe=lambda: described
        )

    monkeypatch.setattr(making, "finish", finish)
    return calls


def run(*options, image="scene.png", url=URL):
    return genkit("qrart", "--url", url, "--image", image, *options, "--json")


def texts(path):
    grey = read_rendered(Path(path)).convert("L")
    return list({read.text for decode in decoders.available().values() for read in decode(grey)})


def width_mm(path):
    if path.endswith(".pdf"):
        return pypdfium2.PdfDocument(path)[0].get_width() / 72 * 25.4
    if path.endswith(".svg"):
        return float(ElementTree.parse(path).getroot().get("width").removesuffix("mm"))
    with Image.open(path) as saved:
        return saved.width / saved.info["dpi"][0] * 25.4


def wide_gamut():
    """sRGB's profile with Display P3's primaries."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, primary in {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.2920, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(value * 2**16) for value in primary))
    return bytes(profile)


def blank_file(master, kind=Format.PNG, **printing):
    printing, grid = Printing(format=kind, **printing), Grid(10, 10, 8, 8, 21)
    page = Page.around(grid, master.image.size, None, printing)
    return PrintFile.of(master, grid, page, printing, CodeSettings())


@given(
    st.decimals(0, 9999, places=3),
    st.sampled_from([("mm", 1), ("CM", 10), ("in", 25.4)]),
    st.sampled_from(["", " "]),
)
def test_a_length_is_read_in_any_unit(amount, unit, space):
    millimetres = parse_width(f"{amount}{space}{unit[0]}")
    assert millimetres == pytest.approx(float(amount) * unit[1])
    assert parse_margin(f"{amount}{space}{unit[0]}") == (None, millimetres)
    assert parse_margin(str(amount)) == (float(amount), None)


@given(st.text("0123456789.,-+e mcinfa٣", max_size=8))
def test_any_other_text_is_refused_or_means_what_it_says(text):
    try:
        millimetres = parse_width(text)
    except InputError as error:
        assert "25mm" in str(error)
    else:
        assert float(text.strip()[:-2]) <= millimetres


@pytest.mark.parametrize("suffix", ["png", "jpeg", "tif", "pdf", "svg"])
def test_each_format_scans_has_its_true_size_and_replays(plain, suffix):
    text, name = "</metadata><script>) >> \\( é&", f"code.{suffix}"
    made = run("--width", "1in", "--dpi", 300, "--margin", 2, "-o", name, url=text)
    assert texts(name) == [text] and width_mm(name) == pytest.approx(25.4, abs=0.01)
    assert f"at least {made.record['min_width_mm']} mm" in made.err
    described = genkit("inspect", name, "--json").record
    assert described["recipe"]["payload"] == text and described["size"] == [300, 300]
    again = genkit("replay", name, "--json").record
    assert again["identical"] and Path(again["output"]).suffix[:3] == f".{suffix}"[:3]
    run("-o", name).refused("--force")
    if suffix == "svg":
        tags = [element.tag.partition("}")[2] for element in ElementTree.parse(name).iter()]
        assert set(tags) == {"svg", "metadata", "image", "g", "rect"} and len(tags) > 100
    if suffix == "pdf":
        kinds = [part.type for part in pypdfium2.PdfDocument(name)[0].get_objects()]
        assert kinds[0] == pypdfium2.raw.FPDF_PAGEOBJ_IMAGE and len(kinds) > 100
        assert set(kinds[1:]) == {pypdfium2.raw.FPDF_PAGEOBJ_PATH}


@pytest.mark.parametrize("kind", Format)
@pytest.mark.parametrize("profile", [None, wide_gamut()], ids=["sRGB", "P3"])
def test_every_format_draws_the_same_artwork(kind, profile):
    file = blank_file(Master(scene((301, 203)), profile), kind, width_mm=70)
    marks = (
        Mark(60, 50, 80, 40, 0, (0, 0, 0)),
        Mark(70, 60, 40, 40, 20, (255, 255, 255)),
        Mark(200, 120, 120, 30, 8, (20, 33, 161), diagonal=True),
    )
    artwork = Artwork(file.master.picture, marks)
    seen, drawn = (np.array(one, int) for one in (file.as_saved(artwork), artwork.flattened()))
    difference = abs(seen - drawn).max(axis=2)
    assert difference.mean() < 2.5 and (difference > 60).mean() < 0.002


@pytest.mark.parametrize("kind", Format)
def test_what_is_checked_is_the_saved_file(plain, kind):
    scene().save("master.png", icc_profile=wide_gamut())
    printing = Printing(margin_modules=2, format=kind)
    made = from_picture(Path("master.png"), URL, size=Size(300, 300), printing=printing)
    made.save(path := Path(f"code.{kind}"))
    assert plain[0].as_saved(made.artwork).tobytes() == read_rendered(path).tobytes()


def test_python_saves_only_the_format_that_was_checked(plain):
    made = from_picture(Path("scene.png"), URL, size=Size(300, 300))
    with pytest.raises(InputError, match=r"Format\.PDF"):
        made.save(Path("code.pdf"))
    made.save(Path("code.png"))
    assert Image.open("code.png").tobytes() == made.image.tobytes()


@pytest.mark.parametrize(
    ("picture", "fit", "size", "expected"),
    [
        ((3201, 2400), Fit.CROP, None, (2400, 2400)),
        ((3201, 2400), Fit.PAD, None, (3201, 3201)),
        ((7016, 9933), Fit.WHOLE, None, (7016, 9933)),
        ((400, 300), Fit.CROP, None, (768, 768)),
        ((400, 300), Fit.WHOLE, None, (1024, 768)),
        ((3200, 2400), Fit.WHOLE, Size(400, 400), (400, 300)),
        ((30_000, 100), Fit.PAD, None, (10_954, 10_954)),
    ],
)
def test_a_picture_is_reduced_only_on_request(picture, fit, size, expected):
    assert Framing.of(picture, Placement(fit), size, 768, None).size == expected


@pytest.mark.parametrize(
    ("mode", "profile", "suffix"), [("RGB", wide_gamut(), ".png"), ("CMYK", None, ".tif")]
)
def test_a_master_keeps_its_space_its_resolution_and_its_other_pixels(plain, mode, profile, suffix):
    master = scene((1050, 600)).convert(mode)
    master.save("card.tif", dpi=(300, 300), icc_profile=profile)
    path = run("--fit", "whole", "--scale", 0.5, "--at", "1,1", image="card.tif").record["output"]
    saved = Image.open(path)
    assert (saved.mode, saved.info.get("icc_profile"), Path(path).suffix) == (mode, profile, suffix)
    changed = np.argwhere((np.array(saved) != np.array(master)).any(axis=2))
    assert (changed.min(axis=0) >= (250, 700)).all() and texts(path) == [URL]
    assert width_mm(path) == pytest.approx(88.9, abs=0.01)


def test_a_change_is_carried_back_to_within_a_level():
    black_ink_only = Image.new("CMYK", (60, 60), (0, 0, 0, 255))
    for master in Master(scene((60, 60)), wide_gamut()), Master(black_ink_only):
        wanted = Image.blend(master.picture, Image.new("RGB", (60, 60), "white"), 0.7)
        carried = master.carrying(Artwork(wanted)).picture
        assert abs(np.array(master.to_srgb(carried), int) - np.array(wanted)).max() <= 2
    assert carried.getpixel((0, 0))[:3] == (0, 0, 0)


def test_a_format_that_cannot_hold_the_colours_says_so(plain):
    scene().convert("CMYK").save("press.jpg")
    made = run(*QUICK, "-o", "code.png", image="press.jpg")
    assert made.record["page"]["colour_space"] == "sRGB" and "from CMYK to sRGB" in made.err


@pytest.mark.parametrize("margin", ["4", "3mm"])
def test_a_margin_goes_round_a_picture_that_the_code_fills(plain, margin):
    record = run("--width", "30mm", "--dpi", 254, "--margin", margin).record
    left, _, right, _ = record["code_box"]
    module = (right - left) / (17 + 4 * record["symbol"]["version"])
    assert [left, 300 - right] == pytest.approx([4 * module if margin == "4" else 30] * 2, abs=1)
    saved = np.array(Image.open(record["output"]))
    assert saved.shape[:2] == (300, 300) and saved[:, : int(left) - 1].min() == 255


def test_a_margin_is_cleared_round_a_small_code(plain):
    options = "--fit", "whole", "--scale", 0.9, "--at", "0,0", "--dpi", 254, "--margin", "2mm"
    record = run(*options).record
    saved, edge = np.array(Image.open(record["output"])), round(record["code_box"][2])
    assert (
        record["code_box"][:2] == pytest.approx((20, 20))
        and saved[:edge, edge + 1 : edge + 20].min() == 255
    )
    assert np.array_equal(saved[:, 340:], np.array(scene())[:, 340:])


def test_a_jpeg_has_its_true_size_at_any_resolution(plain):
    run(*QUICK, "--width", "40cm", "-o", "poster.jpg")
    assert width_mm("poster.jpg") == pytest.approx(400, abs=0.1)


def test_a_picture_that_would_print_too_small_says_so(plain):
    scene().save("fine.png", dpi=(1200, 1200))
    assert "too small: set --width" in run(*QUICK, image="fine.png").ok.err


def blob(mode, background, fill, size=(200, 150)):
    mask = Image.new(mode, size, background)
    ImageDraw.Draw(mask).ellipse([share * size[0] for share in (0.4, 0.1, 0.6, 0.3)], fill)
    return mask


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("bits.png", blob("1", 0, 1)),
        ("noisy.jpg", blob("RGB", "black", "white")),
        ("feathered.png", blob("L", 0, 255).filter(ImageFilter.GaussianBlur(3))),
        ("deep.png", blob("I;16", 0, 65535)),
        ("opaque.png", blob("RGBA", "black", "white")),
        ("white-layer.png", blob("LA", (255, 0), (255, 255))),
        ("black-layer.png", blob("RGBA", (0, 0, 0, 0), "black")),
        ("cut-out.png", blob("RGBA", (255, 255, 255, 0), "tomato")),
    ],
)
def test_masks_are_read_as_editors_save_them(name, mask):
    mask.save(name, quality=20)
    wrong = np.array(read_mask(Path(name), (400, 300))) != np.array(blob("L", 0, 255))
    assert wrong.mean() < 0.003


def three_tones():
    mask = blob("RGBA", "black", "white")
    mask.paste((0, 0, 0, 0), (0, 100, 200, 150))
    return mask


def test_the_mask_goes_through_the_pictures_crop_and_replays(plain):
    blob("L", 0, 255).save("mask.png")
    path = run(*QUICK, "--keep", "mask.png", "--at", "1,0.5").record["output"]
    assert (plain[0].keep.mode, plain[0].keep.size) == ("1", (300, 300))
    assert plain[0].keep.getbbox() == pytest.approx((60, 40, 142, 122), abs=1)
    words = genkit("replay", path, "--dry-run", "--json").record["command"]
    assert f"--keep={Path('mask.png').absolute()}" in words
    run("--keep", "mask.png", "-o", "mask.png", "--force").refused("input")


@pytest.mark.parametrize(
    ("mask", "options", "said"),
    [
        (blob("L", 0, 255, (300, 300)), (), "400×300"),
        (Image.new("L", (400, 300)), (), "keeps nothing"),
        (Image.new("L", (400, 300), 255), (), "keeps everything"),
        (scene(), (), "not in black and white"),
        (blob("RGB", "black", "red"), (), "not in black and white"),
        (three_tones(), (), "unclear"),
        (blob("L", 0, 255), ("--size", "300x900", "--at", "0,0"), "cuts off"),
        (blob("L", 0, 255), ("--scale", 0.7, "--margin", 4), "--margin would cover"),
    ],
)
def test_a_mask_that_cannot_be_followed_is_refused(mask, options, said):
    mask.save("mask.png")
    run("--keep", "mask.png", *options).refused(said)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--width 25", "mm, cm or in"),
        ("--width 12mm", "needs 14 mm"),
        ("--dpi 2400", "Lower --dpi"),
        ("--width 25mm --dpi 72", "--dpi is too low"),
        ("--width 2000mm --dpi 600", "megapixels"),
        ("--width 25mm --dpi 300 --size 500", "two of the three"),
        ("--dpi nan", "--dpi"),
        ("--margin wide", "modules or a length"),
        ("--margin 2cm --width 3cm", "no room"),
        ("--margin 2cm --width 8cm --scale 0.4", "no room"),
        ("--ink blu", "colour"),
        ("--ink #00000080", "opaque"),
        ("--rotation 45", "0, 90, 180 or 270"),
        ("--at 0.5,0.1", "--scale"),
        ("-o code.eps", ".pdf"),
        ("--keep absent.png", "absent.png"),
    ],
)
def test_bad_print_settings_are_named(options, said):
    run(*options.split()).refused(said)


@pytest.mark.parametrize("option", ["--ink navy", "--shape circle", "--rotation 0"])
def test_a_repair_keeps_the_codes_own_look(option):
    genkit("qrart", "--repair", "scene.png", *option.split()).refused("goes with")


@pytest.mark.parametrize("change", [Image.Image.copy, ImageOps.mirror])
def test_a_repair_is_printed_like_a_picture(change):
    code = qrcode.make(URL, box_size=8).get_image().convert("RGB")
    change(code).save("theirs.png", icc_profile=wide_gamut())
    made = genkit("qrart", "--repair", "theirs.png", "--width", "3cm", "-o", "code.tif", "--json")
    assert "at least 17 mm" in made.ok.err and width_mm("code.tif") == pytest.approx(30, abs=0.01)
    assert (
        Image.open("code.tif").info["icc_profile"] == Image.open("theirs.png").info["icc_profile"]
    )
    assert texts("code.tif") == [URL]


def test_a_batch_of_cards_matches(plain):
    Path("tables.csv").write_text("table\n1\n2\n")
    job = "qrart --url https://example.com/{table} --image scene.png -o cards/{table}.pdf"
    look = "--rotation 90 --ink 14213d --shape circle --width 3cm --dpi 254"
    records = genkit("batch", "tables.csv", "--template", f"{job} {look}", "--json").records
    assert [texts(one["output"]) for one in records] == [[f"https://example.com/{n}"] for n in "12"]
    assert {(one["symbol"]["turns"], one["code"]["ink"]) for one in records} == {(3, "#14213d")}
    words = genkit("replay", "cards/1.pdf", "--dry-run", "--json").record["command"]
    assert {"--rotation=90", "--ink=#14213d", "--shape=circle", "--width=30mm"} <= set(words)


@pytest.mark.usefixtures("one_projection")
def test_a_prompt_is_printed_like_a_picture():
    model = "--prompt", "a turtle", "-m", "mini", "--steps", 1, "--method", "controlnet", "-s", 1
    look = "--rotation", 180, "--width", "4cm", "--margin", 4, "-o", "code.svg", "--json"
    record = genkit("qrart", "--url", URL, *model, *look).record
    assert (texts("code.svg"), width_mm("code.svg"), record["symbol"]["turns"]) == ([URL], 40, 2)
    genkit("qrart", "--url", URL, *model, "--width", "5mm").refused("too small")


def svg_with(element):
    head = 'xmlns="http://www.w3.org/2000/svg" xmlns:x="http://www.w3.org/1999/xlink"'
    Path("theirs.svg").write_text(f'<svg {head} width="10" height="10">{element}</svg>')
    return Path("theirs.svg")


@pytest.mark.parametrize(
    "element",
    [
        '<image href="scene.png" width="10" height="10"/>',
        '<image x:href="data:/../scene.png" width="10" height="10"/>',
        '<filter id="f"><feImage x:href="scene.png"/></filter>',
    ],
)
def test_an_svg_cannot_bring_in_another_file(element):
    with pytest.raises(InputError, match="must be embedded"):
        read_rendered(svg_with(element))


def test_other_programs_documents_are_drawn_or_named():
    qrcode.make(URL).get_image().save("theirs.pdf")
    assert texts("theirs.pdf") == [URL]
    huge = json.dumps({"version": 1, "page": {"pixels": [10**6, 10**6]}})
    assert read_rendered(svg_with(f'<metadata id="genkit">{huge}</metadata>')).size == (2400, 2400)
    genkit("replay", "theirs.pdf").refused("no genkit recipe")
    for name in ("cut.pdf", "cut.svg"):
        Path(name).write_bytes(b"nothing")
        genkit("inspect", name).refused(name, "damaged")
