import csv
import importlib.util
import json
import re
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import qrcode
import skimage.data
import torch
from PIL import Image, ImageDraw, ImageOps

from genkit.checkpoint.reading import open_checkpoint
from genkit.diffusion.loop import Step
from genkit.diffusion.settings import Sampling
from genkit.qr import camera, decoders, finishing, lattice
from genkit.qr.from_picture import from_picture
from genkit.qr.from_prompt import Painter, canvas_for, first_symbol
from genkit.qr.guidance import decoder_features
from genkit.qr.settings import CodeSettings, Fit, Guidance, Method, Placement
from genkit.runtime.models import BUILT_IN
from tests.conftest import genkit, needs_shared
from tests.random_models import SHARED

URL = "https://example.com/genkit"


def scene(size=(600, 600)):
    picture = ImageOps.colorize(Image.linear_gradient("L").resize(size), "navy", "orange")
    ImageDraw.Draw(picture).ellipse((200, 180, 420, 400), "yellow", "black", 8)
    return picture


@pytest.fixture
def picture():
    scene().save("scene.png")
    return "scene.png"


def made(*options, url=URL):
    return genkit("qrart", "--url", url, *options, "--json").record


def every_decoder_says(path, payload):
    grey = Image.open(path).convert("L")
    return all(
        [read.text for read in decode(grey)] == [payload]
        for decode in decoders.available().values()
    )


@pytest.mark.parametrize(
    "payload",
    [
        r"WIFI:T:WPA;S:Café \;5G;P:~pa\\ss;;",
        "BEGIN:VCARD\r\nVERSION:3.0\r\nN:Müller;Zoë\r\nTEL:+49 30 1234\r\nEND:VCARD",
        "こんにちは 🌸 Привет",
        "00123456789",
        " [b]{0}%s ",
    ],
)
def test_the_payload_comes_back_exactly(picture, payload):
    record = made("--image", picture, url=payload)
    assert every_decoder_says(record["output"], payload) and record["payload"] == payload


@pytest.mark.parametrize(
    "source",
    [
        Image.new("RGB", (300, 300), "black"),
        Image.new("L", (1, 1), 255),
        Image.new("RGBA", (40, 900)),
        Image.new("RGB", (6000, 1000), "gray"),
    ],
    ids=["black", "white and tiny", "transparent", "long"],
)
def test_odd_pictures_scan_well(source):
    source.save("odd.png", compress_level=1)
    record = made("--image", "odd.png")
    assert record["score"] >= 0.9 and every_decoder_says(record["output"], URL)


def test_a_night_photo_is_no_logo_and_reads_by_a_local_threshold_without_a_frame():
    night = Image.fromarray(skimage.data.rocket()).point(lambda level: 128 * (level / 255) ** 2.2)
    night.save("night.png")
    result = genkit("qrart", "--url", URL, "--image", "night.png", "--json")
    assert result.record["score"] >= 0.95 and every_decoder_says(result.record["output"], URL)
    assert "white frame" not in result.err and "logo" not in result.err


def test_robustness_trades_looks_for_margin(picture):
    original = np.array(scene().resize((768, 768)), float)
    low, high = (made("--image", picture, "--robustness", r) for r in (0, 1))
    usual = made("--image", picture)
    assert every_decoder_says(usual["output"], URL) and usual["payload"] == URL
    paths = [record["output"] for record in (low, usual, high)]
    changes = [np.abs(np.array(Image.open(path)) - original).mean() for path in paths]
    plain = np.array(qrcode.make(URL, border=1).get_image().convert("RGB").resize((768, 768)))
    assert changes[0] < changes[1] < changes[2] < 0.6 * np.abs(plain - original).mean()


@pytest.mark.usefixtures("one_projection")
def test_the_symbol_can_be_pinned(picture):
    record = made("--image", picture, "--version", 7, "--level", "q", "--standard-padding")
    assert (record["symbol"]["version"], record["symbol"]["level"]) == (7, "Q")


def test_a_small_code_sits_where_it_is_put_and_spares_the_rest():
    scene((1200, 600)).save("wide.png")
    record = made(
        "--image", "wide.png", "--fit", "whole", "--size", 1200, "--scale", 0.5, "--at", "1,1"
    )
    result = np.array(Image.open(record["output"]))
    changed = np.argwhere((result != np.array(scene((1200, 600)))).any(-1))
    assert result.shape == (600, 1200, 3) and (changed.min(0) >= (298, 898)).all()
    assert genkit("scan", record["output"], "--json").record["score"] >= 0.9


def test_a_code_that_does_not_scan_is_never_saved(picture, monkeypatch):
    monkeypatch.setattr(finishing, "project", lambda picture, *_: picture)
    monkeypatch.setattr(finishing, "_RISES", (0, 0.5))
    genkit("qrart", "--url", URL, "--image", picture, "--size", 200).refused("did not scan", code=1)
    assert [path.name for path in Path().iterdir()] == [picture]


@pytest.mark.usefixtures("one_projection")
def test_without_zbar_it_works_and_says_so(picture, monkeypatch):
    monkeypatch.setattr(decoders, "available", lambda: {"zxing": decoders.zxing})
    run = genkit("qrart", "--url", URL, "--image", picture, "--version", 3, "--size", 300)
    assert "libzbar" in run.err and "libzbar" in genkit("scan", run.path).ok.err


@pytest.mark.parametrize(
    ("options", "word"),
    [
        (("--url", URL), "exactly one"),
        (("--image", "scene.png"), "--url"),
        (("--url", "", "--image", "scene.png"), "empty"),
        (("--url", "x" * 3000, "--prompt", "a cat"), "2,953"),
        (("--url", URL, "--image", "scene.png", "--size", 64), "--size"),
        (("--url", URL, "--image", "scene.png", "-o", "scene.png", "--force"), "input"),
        (("--url", URL, "--repair", "scene.png"), "--image"),
    ],
)
def test_bad_input_is_named(picture, options, word):
    genkit("qrart", *options).refused(word)


def test_scan_reports_each_picture_and_fails_if_any_does(picture):
    qrcode.make("two\nlines\x1b[2J").save("good.png")
    assert genkit("scan", "good.png").ok.out == "1.00\tgood.png\ttwo\\nlines\\x1b[2J\n"
    assert genkit("scan", "good.png", "--expect", "other").code == 1
    run = genkit("scan", picture, "good.png", "--json")
    assert run.code == 1 and [json.loads(line)["ok"] for line in run.out.splitlines()] == [
        False,
        True,
    ]


def test_the_map_marks_the_modules_that_are_wrong():
    code = (
        qrcode.make(URL, box_size=16, error_correction=qrcode.ERROR_CORRECT_H)
        .get_image()
        .convert("RGB")
    )
    spot = (320, 320, 352, 352)
    code.paste(ImageOps.invert(code.crop(spot)), spot)
    code.save("spot.png")
    drawn = Image.open(genkit("scan", "spot.png", "--map", "--json").record["output"])
    red = np.argwhere((np.array(drawn) == (0xE0, 0, 0)).all(-1)) * code.width / drawn.width
    assert [*red.min(0), *red.max(0)] == pytest.approx(spot, abs=4)


@pytest.mark.parametrize("method", Method)
def test_a_prompt_gives_a_code_that_scans(method):
    record = made("--prompt", "a turtle", "-m", "mini", "--method", method, "--steps", 6, "-s", 1)
    assert every_decoder_says(record["output"], URL) and record["score"] >= 0.9
    if method is not Method.CONTROLNET:
        assert record["guidance"]["scanning_weight"] == 35  # the ControlNet's own


def test_guidance_cuts_module_errors_and_the_perceptual_term_holds_the_picture(mini):
    painter = Painter(mini, open_checkpoint("mini-controlnet"))

    def paint(**settings):
        guidance = Guidance(control_scale=0.8, **settings)
        return painter.paint("a turtle", URL, 2, Sampling(), CodeSettings(), guidance)

    def change(painting):
        return np.abs(np.array(painting.image, float) - np.array(painting.first_stage)).mean()

    alone, free = paint(method=Method.CONTROLNET), paint(perceptual_weight=0)
    assert paint(method=Method.SRG).module_errors < 0.85 * alone.module_errors
    assert free.module_errors < paint(perceptual_weight=0, scanning_weight=0).module_errors
    assert change(paint()) < 0.97 * change(free)


@pytest.fixture(scope="module")
def judge():
    pytest.importorskip("pyzbar.pyzbar", exc_type=ImportError)
    spec = importlib.util.spec_from_file_location("scan_judge", SHARED / "tools" / "scan_judge.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return lambda path, payload: np.mean(list(module.reads(Path(path), payload).values()))


@needs_shared
def test_real_pictures_satisfy_the_outside_judge(judge):
    pictures = sorted((SHARED / "data" / "pictures").glob("*.*g"))[::6]
    rates = [judge(made("--image", path)["output"], URL) for path in pictures]
    assert len(rates) == 4 and np.mean(rates) >= 0.97 and min(rates) >= 0.9


@needs_shared
def test_published_codes_satisfy_the_outside_judge_after_repair(judge):
    folder = SHARED / "data" / "ai_qr"
    rows = list(csv.DictReader((folder / "payloads.csv").read_text().splitlines()))[::6]
    rates = [
        judge(made("--repair", folder / r["file"], url=r["payload"])["output"], r["payload"])
        for r in rows
    ]
    assert len(rates) == 3 and min(rates) >= 0.9


@pytest.mark.usefixtures("one_projection")
def test_a_picture_kept_whole_keeps_its_pixels_and_its_print_size():
    scene((1500, 1100)).save("poster.png", dpi=(300, 300))
    result = Image.open(made("--image", "poster.png", "--fit", "whole", "--scale", 0.5)["output"])
    assert result.size == (1500, 1100) and result.info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_a_white_logo_on_transparency_stays_visible():
    logo = Image.new("RGBA", (300, 300))
    ImageDraw.Draw(logo).ellipse((100, 100, 200, 200), "white")
    logo.save("logo.png")
    grey = np.array(Image.open(made("--image", "logo.png")["output"]).convert("L"), float)
    assert grey[330:440, 330:440].mean() - grey[330:440, 60:170].mean() > 100


def test_a_dense_code_is_judged_at_the_size_that_it_states(picture):
    text = "".join(np.random.default_rng(0).choice(list("abcdefgh"), 530))
    run = genkit("qrart", "--url", text, "--image", picture, "--json")
    record, side = run.record, 17 + 4 * run.record["symbol"]["version"]
    assert record["score"] >= 0.85 and record["print_mm"] == (side + 1) // 2
    again = genkit("scan", record["output"], "--json")
    assert again.record["score"] >= 0.8 and again.record["zoom"] == record["zoom"] > 1.9
    assert f"{record['print_mm']} mm" in again.err and f"{record['min_width_mm']} mm" in run.err


def test_a_code_that_reads_only_as_a_file_is_an_error(picture, monkeypatch):
    monkeypatch.setattr(camera.Shot, "take", lambda *_: Image.new("L", (50, 50)))
    monkeypatch.setattr(finishing, "_RISES", (0, 0.5))
    run = genkit("qrart", "--url", URL, "--image", picture, "--version", 2, "--size", 300)
    run.refused("only 17%", "needs 80%", code=1)
    assert [path.name for path in Path().iterdir()] == [picture]


@pytest.mark.parametrize(
    "options",
    [
        "--image scene.png -m mini",
        "--image scene.png -s 5",
        "--image scene.png --steps 3",
        "--image scene.png --negative=",
        "--image scene.png --device cpu",
        "--image scene.png --low-memory",
        "--image scene.png --no-safety-checker",
        "--image scene.png --method srpg",
        "--image scene.png --controlnet mini-controlnet",
        "--repair scene.png --dtype fp32",
        "--repair scene.png --fit crop",
        "--repair scene.png --size 300",
        "--repair scene.png --level H",
        "--prompt cat -m mini --scale 1",
        "--prompt cat -m mini --method srg --strength 0.6",
        "--prompt cat -m mini --method srg --perceptual-weight 100",
        "--prompt cat -m mini --method controlnet --scanning-weight 500",
    ],
)
def test_an_option_that_would_be_ignored_is_refused(picture, options):
    last = re.findall(r"(?<!\S)-[a-z-]+", options)[-1]
    genkit("qrart", "--url", URL, *options.split()).refused(last, "goes with")


@pytest.mark.usefixtures("one_projection")
def test_a_batch_refuses_such_an_option_but_not_a_model_in_the_environment(picture, monkeypatch):
    monkeypatch.setenv("GENKIT_MODEL", "mini")
    job = f"qrart --url a --image {picture} --version 2 --size 300"
    run = genkit("batch", stdin=f"{job} -o a.png\n{job} -o b.png -s 5")
    assert run.out.split() == ["a.png"] and "--seed goes with --prompt" in run.err


@pytest.mark.parametrize("scale", [1, 0.2])
@pytest.mark.usefixtures("one_projection")
def test_a_large_picture_is_worked_on_at_a_small_size(scale, monkeypatch):
    monkeypatch.setattr(lattice, "_STRIP", 50_000)
    noise = np.random.default_rng(0).integers(60, 200, (240, 300, 3), np.uint8)
    noise = noise.repeat(10, axis=0).repeat(10, axis=1)
    Image.fromarray(noise).save("large.bmp")
    tracemalloc.start()  # it sees NumPy's arrays
    made = from_picture(Path("large.bmp"), URL, placement=Placement(Fit.WHOLE, scale, (1, 0.5)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * noise.nbytes
    assert made.recipe["score"] >= 0.9 and made.image.size == (3000, 2400)
    assert np.array_equal(np.array(made.image)[:, :300], noise[:, :300])


def gradient_and_bytes_kept(model, networks, function):
    """Of `function(latents)`; the networks' own weights are not counted."""
    shape = 1, model.unet.config.in_channels, *[model.unet.config.sample_size] * 2
    latents = torch.randn(shape, generator=torch.Generator().manual_seed(0)).requires_grad_()
    weights, kept = {weight.data_ptr() for one in networks for weight in one.parameters()}, []

    def keep(tensor):
        kept.append(0 if tensor.data_ptr() in weights else tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        outputs = function(latents)
    total = sum(output.square().sum() for output in outputs)
    return torch.autograd.grad(total, latents)[0], sum(kept)


def through_the_denoiser(model):
    painter = Painter(model, open_checkpoint("mini-controlnet"))
    symbol = first_symbol(URL, CodeSettings())
    size, grid = canvas_for(model, None, symbol.side)
    plan, text = model.plan(Sampling(size=size)), model.embed("a turtle", "")
    predict = painter.predictor(text, plan, grid, symbol, Guidance())
    step, networks = Step(0, 1, torch.tensor(500), 0.5, 1, False), (model.unet, painter.controlnet)
    return gradient_and_bytes_kept(model, networks, lambda latents: [predict(latents, step)])


def through_the_decoder(model):
    def decode(latents):
        decoded, features = decoder_features(model, latents)
        return [decoded, *features]

    return gradient_and_bytes_kept(model, [model.vae], decode)


@pytest.mark.parametrize("measure", [through_the_denoiser, through_the_decoder])
def test_low_memory_keeps_few_activations_and_gives_the_same_gradient(mini, measure):
    usual, all_bytes = measure(mini)
    recomputed, few_bytes = measure(replace(mini, choice=replace(mini.choice, low_memory=True)))
    assert few_bytes < all_bytes / 3
    torch.testing.assert_close(recomputed, usual, rtol=1e-3, atol=1e-3)
    assert measure(mini)[1] == all_bytes  # the networks are as they were


@pytest.mark.usefixtures("one_projection")
def test_a_controlnet_without_a_scanning_weight_gets_the_authors():
    shutil.copytree(BUILT_IN / "mini-controlnet", "plain", ignore=lambda *_: ["genkit.json"])
    quick = "--prompt", "a turtle", "-m", "mini", "--steps", 1, "-s", 1, "--method", "srg"
    assert made(*quick, "--controlnet", "./plain")["guidance"]["scanning_weight"] == 500
