"""Artwork as PDF and SVG: the picture without loss, and each mark as a shape over it."""

import base64
import io
import itertools
import math
import zlib
from xml.etree import ElementTree

import numpy as np

from genkit.qr.artwork import Artwork, Colour, Mark
from genkit.qr.lengths import MM_PER_INCH
from genkit.qr.page import Page
from genkit.runtime.documents import SVG_NAMESPACE
from genkit.runtime.recipe import CHUNK

_POINTS_PER_MM = 72 / MM_PER_INCH
_DEVICE_SPACES = {"L": "/DeviceGray", "RGB": "/DeviceRGB", "CMYK": "/DeviceCMYK"}
_HANDLE = 4 / 3 * (math.sqrt(2) - 1)  # of the Bézier curve that is nearest to a quarter circle


def svg(artwork: Artwork, page: Page, recipe: str) -> bytes:
    """Of sRGB artwork."""
    width, height = map(str, page.size)
    root = ElementTree.Element(
        "svg",
        {"xmlns": SVG_NAMESPACE, "xmlns:xlink": "http://www.w3.org/1999/xlink"},
        width=f"{page.width_mm:g}mm",
        height=f"{page.height_mm:g}mm",
        viewBox=f"0 0 {width} {height}",
    )
    ElementTree.SubElement(root, "metadata", id=CHUNK).text = recipe
    stored = io.BytesIO()
    artwork.picture.save(stored, "PNG", compress_level=3, icc_profile=None)
    link = "data:image/png;base64," + base64.b64encode(stored.getvalue()).decode()
    ElementTree.SubElement(root, "image", {"xlink:href": link}, width=width, height=height)
    modules = ElementTree.SubElement(root, "g", id="modules")
    for mark in artwork.marks:
        x, y = mark.x - mark.width / 2, mark.y - mark.height / 2
        lengths = {"x": x, "y": y, "width": mark.width, "height": mark.height, "rx": mark.radius}
        shape = ElementTree.SubElement(modules, "rect", fill="#" + bytes(mark.colour).hex())
        shape.attrib |= {name: f"{length:g}" for name, length in lengths.items()}
        if mark.diagonal:
            shape.set("transform", f"rotate(45 {mark.x:g} {mark.y:g})")
    ElementTree.indent(root, "")
    data: bytes = ElementTree.tostring(root)
    return data


def pdf(artwork: Artwork, page: Page, profile: bytes | None, recipe: str) -> bytes:
    import pydyf

    picture, document = artwork.picture, pydyf.PDF()
    (width, height), channels = page.size, len(picture.getbands())
    space = device = _DEVICE_SPACES[picture.mode]
    if profile:
        embedded = pydyf.Stream([profile], {"N": channels, "Alternate": device}, compress=True)
        document.add_object(embedded)
        space = pydyf.Array(["/ICCBased", embedded.reference])

    # PNG's "Up" filter: each row is a 2, and then its difference from the row above.
    rows = np.diff(np.asarray(picture).reshape(height, -1), axis=0, prepend=np.uint8(0))
    up = pydyf.Dictionary({"Predictor": 12, "Colors": channels, "Columns": width})
    image = pydyf.Stream(
        [zlib.compress(np.insert(rows, 0, 2, axis=1).data, 3)],
        {"Type": "/XObject", "Subtype": "/Image", "Width": width, "Height": height}
        | {"ColorSpace": space, "BitsPerComponent": 8, "Filter": "/FlateDecode"}
        | {"DecodeParms": up},
    )

    right, top = page.width_mm * _POINTS_PER_MM, page.height_mm * _POINTS_PER_MM
    content = pydyf.Stream(compress=True)
    content.push_state()
    content.set_matrix(right, 0, 0, top, 0, 0)
    content.draw_x_object("Picture")
    content.pop_state()
    content.set_matrix(right / width, 0, 0, -top / height, 0, top)
    for colour, marks in itertools.groupby(artwork.marks, lambda mark: mark.colour):
        content.stream += [_fill_colour(colour), *map(_filled, marks)]

    document.add_object(image)
    document.add_object(content)
    box = pydyf.Array([0, 0, right, top])
    resources = {
        "XObject": pydyf.Dictionary({"Picture": image.reference}),
        "ColorSpace": pydyf.Dictionary({"Own": space}),
    }
    document.add_page(
        pydyf.Dictionary(
            {"Type": "/Page", "Parent": document.pages.reference, "MediaBox": box, "TrimBox": box}
            | {"Contents": content.reference, "Resources": pydyf.Dictionary(resources)}
        )
    )
    document.info |= {"Producer": pydyf.String("genkit"), CHUNK: pydyf.String(recipe)}
    stored = io.BytesIO()
    document.write(stored, version="1.4")
    return stored.getvalue()


def _fill_colour(colour: Colour) -> str:
    if colour == (0, 0, 0):
        return "0 g"  # a press prints this in black ink alone, and RGB black in all four
    return f"/Own cs {' '.join(f'{level / 255:.4f}' for level in colour)} scn"


def _filled(mark: Mark) -> str:
    """Its outline as PDF operators. Points are complex numbers."""
    turn = complex(1, 1) / math.sqrt(2) if mark.diagonal else 1

    def points(*offsets: complex) -> str:
        placed = (complex(mark.x, mark.y) + turn * offset for offset in offsets)
        return " ".join(f"{point.real:.2f} {point.imag:.2f}" for point in placed)

    operators: list[str] = []
    for heading, x, y in ((1, 1, -1), (1j, 1, 1), (-1, -1, 1), (-1j, -1, -1)):
        corner = complex(x * mark.width, y * mark.height) / 2
        before, after = -heading * mark.radius, 1j * heading * mark.radius
        operators.append(f"{points(corner + before)} {'l' if operators else 'm'}")
        if mark.radius:
            handles = corner + (1 - _HANDLE) * before, corner + (1 - _HANDLE) * after
            operators.append(f"{points(*handles, corner + after)} c")
    return " ".join([*operators, "f"])
