"""PDF and SVG files, drawn by PDFium and resvg. Drawing one reads nothing but the file itself."""

import io
import re
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

from genkit.runtime.errors import InputError

SVG_NAMESPACE = "http://www.w3.org/2000/svg"
_SVG = f"{{{SVG_NAMESPACE}}}"
_EMBEDDED = re.compile(r"data:image/(png|jpe?g|gif|webp);base64,[\w+/=\s]*")

Pixels = tuple[int, int]


class Pdf:
    """Its first page."""

    format = "PDF"

    def __init__(self, data: bytes) -> None:
        import pypdfium2

        try:
            self._document = pypdfium2.PdfDocument(data)
            self._page = self._document[0]
        except pypdfium2.PdfiumError as error:
            raise ValueError(str(error).rstrip(".")) from error

    def text(self, name: str) -> str:
        return str(self._document.get_metadata_value(name))

    def render(self, within: Pixels) -> Image.Image:
        width, height = self._page.get_size()
        # PDFium rounds up, so a size that is exact must stay just under.
        scale = min((within[0] - 0.01) / width, (within[1] - 0.01) / height)
        picture: Image.Image = self._page.render(scale).to_pil().convert("RGB")
        return picture


class Svg:
    format = "SVG"

    def __init__(self, data: bytes) -> None:
        self._root = ElementTree.fromstring(data)
        if self._root.tag != f"{_SVG}svg":
            raise ValueError("it holds no drawing")

    def text(self, name: str) -> str:
        return self._root.findtext(f"{_SVG}metadata[@id='{name}']", "")

    def render(self, within: Pixels) -> Image.Image:
        from resvg_py import svg_to_bytes

        for element in self._root.iter():
            # resvg would open any file that a picture names.
            if element.tag.rpartition("}")[2] in ("image", "feImage"):
                links = [link for name, link in element.items() if name.endswith("href")]
                if not all(map(_EMBEDDED.fullmatch, links)):
                    raise ValueError("it links to a picture, which must be embedded")
        if self._root.get("viewBox") == "0 0 {} {}".format(*within):
            # resvg would round millimetres to whole CSS pixels, and so misplace the edges.
            self._root.attrib |= {"width": str(within[0]), "height": str(within[1])}
        drawn = svg_to_bytes(
            ElementTree.tostring(self._root, "unicode"),  # the tree that was checked
            background="white",
            skip_system_fonts=True,
            width=within[0],
            height=within[1],
            dpi=96,
        )
        return Image.open(io.BytesIO(drawn)).convert("RGB")


_BY_HEAD: dict[bytes, type[Pdf | Svg]] = {b"%PDF-": Pdf, b"<svg ": Svg}
_BY_SUFFIX: dict[str, type[Pdf | Svg]] = {".pdf": Pdf, ".svg": Svg}


def document_type(path: Path) -> type[Pdf | Svg] | None:
    """By its first bytes, or else by its suffix, so that a damaged one is called one."""
    head = b""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(5)
    return _BY_HEAD.get(head) or _BY_SUFFIX.get(path.suffix.lower())


def open_document(path: Path) -> Pdf | Svg | None:
    """None if it is neither."""
    try:
        kind = document_type(path)
        return kind(path.read_bytes()) if kind else None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, SyntaxError) as error:
        raise InputError(f"{path} is damaged ({error}). Save or download it again.") from error
