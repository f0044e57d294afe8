import json
from functools import reduce
from operator import xor
from pathlib import Path

import numpy as np
import pytest
import qrcode
from PIL import Image
from qrcode import util

from genkit.qr import decoder_models, decoders, scanning, symbol
from genkit.qr.structure import Level
from tests.conftest import genkit

PARTS = [b"first half, ", b"second half"]


def code(data, header=""):
    """Bytes after any `header` of bits, such as an ECI or a structured-append header."""
    segment = symbol.segment_bits([util.QRData(data, util.MODE_8BIT_BYTE)], 3)
    message = np.concatenate([[bit == "1" for bit in header], segment]).astype(bool)
    return symbol.lay_out(symbol.codewords(message, 3, Level.M), 3, Level.M, 2).render(8)


def scanned(picture, *options):
    picture.save("code.png")
    return genkit("scan", "code.png", "--json", *options)


@pytest.mark.parametrize("shown", [[0], [1], [0, 1]])
def test_each_part_of_a_structured_append_code_is_read_by_every_decoder(shown):
    parity = reduce(xor, b"".join(PARTS))
    parts = [code(PARTS[index], f"0011{index:04b}0001{parity:08b}") for index in shown]
    page = Image.fromarray(np.hstack(parts))
    for decode in decoders.available().values():
        assert sorted(read.data for read in decode(page)) == [PARTS[index] for index in shown]
    record = scanned(page).record
    assert sorted([record["payload"], *record["others"]]) == [PARTS[i].decode() for i in shown]
    assert record["score"] >= 0.95


def test_a_picture_that_breaks_a_decoder_does_not_stop_the_rest(monkeypatch):
    def fragile(grey):
        if grey.size == (7, 7):
            raise ValueError("no such orientation")
        return decoders.zxing(grey)

    monkeypatch.setattr(decoders, "available", lambda: {"zxing": fragile})
    Image.new("L", (7, 7)).save("bad.png")
    qrcode.make("hello").save("good.png")
    run = genkit("scan", "bad.png", "good.png", "--json")
    assert run.code == 1 and "bad.png" in run.err and json.loads(run.out)["payload"] == "hello"


@pytest.mark.parametrize("text", ["Grüße aus Köln, café", "日本語", "Привет 🌸"])
def test_utf8_that_is_not_declared_reads_in_every_try(text):
    run = scanned(code(text.encode()), "--expect", text)
    assert (run.record["score"], run.record["others"]) == (1, []) and "UTF-8" not in run.err


@pytest.mark.parametrize(
    ("data", "shown"),
    [
        ("欢迎".encode("gbk"), r"\xbb\xb6\xd3\xad"),
        ("Name=Иван".encode("cp1251"), r"Name=\xc8\xe2\xe0\xed"),
        (b"\0\xff\x80", "\0\\xff\\x80"),
        ("Grüße, café".encode("latin-1"), "Grüße, café"),
        ("こんにちは世界".encode("shift_jis"), "こんにちは世界"),
    ],
)
def test_other_bytes_are_given_exactly_with_a_notice(data, shown):
    run = scanned(code(data))
    assert [run.record[key] for key in ("payload", "hex", "score")] == [shown, data.hex(), 1]
    assert "not UTF-8" in run.err and not run.record["others"]


@pytest.mark.parametrize(
    ("text", "charset", "eci"),
    [("Привет", "cp1251", 22), ("Привет", "iso8859-5", 7), ("欢迎", "gb2312", 29)],
)
def test_a_declared_character_set_is_followed(text, charset, eci):
    run = scanned(code(text.encode(charset), f"0111{eci:08b}"))
    assert (run.record["payload"], run.record["hex"]) == (text, text.encode(charset).hex())
    assert run.record["score"] == 1 and "UTF-8" not in run.err


def test_a_repair_keeps_bytes_that_are_not_utf8():
    data = "欢迎光临".encode("gbk")
    code(data).point(lambda level: 120 + level // 12).save("faint.png")
    repaired = Image.open(genkit("qrart", "--repair", "faint.png").path)
    assert scanning.scan(repaired).data == data and np.ptp(np.array(repaired)) > 60


def test_a_folder_gives_its_own_pictures_in_order():
    Path("cards/old.png").mkdir(parents=True)
    for name in ("card-10.png", "card-2.JPG", ".hidden.png", "old.png/card-1.png"):
        code(name.encode()).save(f"cards/{name}")
    Path("cards/notes.txt").write_text("not a picture")
    records = genkit("scan", "cards", "--json").records
    assert [record["payload"] for record in records] == ["card-2.JPG", "card-10.png"]
    assert records[0]["input"] == str(Path("cards/card-2.JPG"))


def test_a_folder_without_pictures_is_named_and_does_not_stop_the_rest():
    Path("empty").mkdir()
    genkit("scan", "empty").refused("empty holds no pictures")
    code(b"hello").save("good.png")
    run = genkit("scan", "empty", "good.png")
    assert run.code == 2 and "no pictures" in run.err and "hello" in run.out


def test_the_maps_of_a_folder_replace_none_of_its_pictures():
    Path("cards").mkdir()
    for name in ("a.png", "a-map.png"):
        code(b"hello").save(f"cards/{name}")
    before = Path("cards/a-map.png").read_bytes()
    maps = {record["output"] for record in genkit("scan", "cards", "-o", "cards", "--json").records}
    assert len(maps) == 2 and Path("cards/a-map.png").read_bytes() == before


def test_invisible_characters_cannot_disguise_the_text_or_the_path():
    code("a.com/\u202egnp\u200b\u3164é".encode()).save("\u202ecode.png")
    run = genkit("scan", "\u202ecode.png", "--expect", "other")
    assert run.out.split("\t")[1:] == ["\\u202ecode.png", "a.com/\\u202egnp\\u200b\\u3164é\n"]
    assert "\\u202egnp" in run.err and "\u202e" not in run.err


@pytest.mark.parametrize("suffix", ["gif", "webp", "tif"])
def test_the_code_may_be_on_a_later_frame(suffix):
    first, second = code(b"one"), code(b"two")
    blank = Image.new("L", first.size, 200)
    blank.save(f"film.{suffix}", save_all=True, append_images=[first, second])
    run = genkit("scan", f"film.{suffix}", "--json")
    assert (run.record["payload"], run.record["frame"]) == ("one", 2) and "frame 2" in run.err
    assert genkit("scan", f"film.{suffix}", "--json", "--expect", "two").record["frame"] == 3


def test_the_search_through_frames_is_bounded():
    frames = [Image.new("L", (8, 8), level) for level in range(120)]
    frames[0].save("long.tif", save_all=True, append_images=frames[1:])
    run = genkit("scan", "long.tif")
    assert run.code == 1 and "first 100 frames" in run.err


def test_a_code_that_names_its_character_set_gets_no_warning_from_opencv(capfd):
    picture = code("menü".encode(), f"0111{26:08b}").convert("L")
    assert decoder_models.opencv(np.asarray(picture), []) == []
    assert capfd.readouterr() == ("", "")
