import json
from functools import reduce
from operator import xor

import numpy as np
import pytest
import qrcode
from PIL import Image
from qrcode import util

from genkit.qr import decoders, scanning, symbol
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
