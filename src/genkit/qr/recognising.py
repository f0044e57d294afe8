"""Works out which symbol a picture was painted from, and where it lies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from PIL import Image
from qrcode import util

from genkit.qr import decoders, steering, structure, symbol
from genkit.qr.confirming import Verdict, check_message, spelled_out
from genkit.qr.grid import Grid, grey_of, local_mean
from genkit.qr.locating import find_outlines
from genkit.qr.perspective import Outline
from genkit.qr.registration import register
from genkit.qr.search import Candidate
from genkit.qr.structure import Bits, Floats, Level, Role
from genkit.qr.symbol import Symbol
from genkit.runtime.errors import InputError

_PIXELS = 8  # to a module, at which it is sampled
# Correlations with a symbol's fixed patterns. Painted codes reach about 0.7.
_LOOKS_LIKE_A_CODE, _SURE_IF_FOUND_TWICE, _PLAINLY_A_CODE = 0.4, 0.7, 0.85
_FORMAT_DOUBT = 0.5  # levels with this much less support are not tried, since steering is slow
_RESEMBLES = 0.8  # the share of the picture's contrast that must agree with the symbol
_NEW_CODE = "To make a new code from the picture, use --image."


@dataclass(frozen=True)
class Recognised:
    payload: str
    symbol: Symbol  # upright, as `outline` reads it
    outline: Outline
    cost: float  # the share of the picture's contrast that goes against the symbol
    confirmed: bool  # False: the payload is only what the caller said

    @property
    def own(self) -> Candidate:
        """The symbol as it lies on the picture, which must need no straightening."""
        outline = self.outline
        if outline.crooked or outline.mirrored or outline.inverted:
            raise InputError("The code is crooked, mirrored or light on dark.")
        return Candidate(replace(self.symbol, turns=outline.turns), outline.grid, self.cost)


@dataclass(frozen=True)
class _Fit:
    payload: str
    outline: Outline
    symbol: Symbol
    message: Bits | None  # None: the picture's own spelling of the payload
    cost: float


def recognise(
    picture: Image.Image, payload: str | None, standard_padding: bool = False, trusted: bool = False
) -> Recognised:
    """The picture's own symbol, at any angle, mirrored or inverted.

    Without `payload`, it is read from the modules, which often works where a decoder does not.
    Unless it is `trusted`, a `payload` that they do not give must not contradict them.
    """
    grey = picture.convert("L")
    doubtful: list[tuple[_Fit, Verdict]] = []
    for outline, likeness in _likely_outlines(grey, payload):
        read = next(_readings(grey, outline), None)
        if read is not None and payload not in (None, read):
            if trusted:
                continue  # another code in the same picture
            raise InputError(
                f"The code says '{read}', not '{payload}'. Leave out --url, or use --image."
            )
        if payload is None and read is None:
            read = next(_soft_readings(grey, outline), None)
        text = payload or read
        if text is not None and (fit := _fit(grey, outline, text)):
            verdict = Verdict.CONFIRMED
            if read is None and fit.message is not None:
                verdict = check_message(_samples(grey, fit.outline), fit.symbol, fit.message)
            if verdict is Verdict.CONFIRMED:
                return _recognised(grey, fit, standard_padding, confirmed=True)
            doubtful.append((fit, verdict))
        if likeness > _PLAINLY_A_CODE:
            break  # no better outline will be found
    if payload is None:
        raise InputError("Nothing in the picture decodes. Say its text with --url.")
    if not doubtful:
        raise InputError(f"Found no grid of modules that says '{payload}'. {_NEW_CODE}")
    fit, verdict = min(doubtful, key=lambda pair: pair[0].cost)
    if verdict is Verdict.CONTRADICTED and not trusted:
        raise InputError(
            f"The code does not decode, and its modules contradict '{payload}'. Check --url for "
            f"a typo. {_NEW_CODE}"
        )
    return _recognised(grey, fit, standard_padding, confirmed=trusted)


def _likely_outlines(grey: Image.Image, payload: str | None) -> Iterator[tuple[Outline, float]]:
    """Those with a symbol's patterns, each once, and how like they are."""
    tried: list[Outline] = []
    for outline in find_outlines(grey, cache(partial(_templates, payload))):
        likeness = _likeness(_darkness(grey, outline))
        if any(map(outline.coincides, tried)):
            if likeness > _SURE_IF_FOUND_TWICE:
                return
        elif likeness > _LOOKS_LIKE_A_CODE:
            tried.append(outline)
            yield outline, likeness


def _recognised(
    grey: Image.Image, fit: _Fit, standard_padding: bool, confirmed: bool
) -> Recognised:
    standard = _closest(grey, [fit.outline], fit.payload, True) if standard_padding else fit
    if standard is None:
        raise InputError("The code's text cannot be given standard padding. Leave out that option.")
    return Recognised(fit.payload, standard.symbol, fit.outline, standard.cost, confirmed)


def _fit(grey: Image.Image, outline: Outline, payload: str) -> _Fit | None:
    """The closest symbol, mirrored or not, with the outline fitted to it."""
    rough = _closest(grey, [outline, outline.transposed()], payload)
    if rough is None:
        return None
    fit = _closest(grey, [register(grey, rough.outline, rough.symbol.dark)], payload)
    if fit is None or fit.cost > 1 - _RESEMBLES:
        return None
    return replace(fit, outline=register(grey, fit.outline, fit.symbol.dark))


def _closest(
    grey: Image.Image, outlines: list[Outline], payload: str, standard_padding: bool = False
) -> _Fit | None:
    wishes = [(outline, _darkness(grey, outline)) for outline in outlines]
    rated = [(_format_support(w, level), o, w, level) for o, w in wishes for level in Level]
    likeliest = max(support for support, *_ in rated)
    fits = (
        _Fit(payload, outline, one, message, steering.mismatch(one, wish) / contrast)
        for support, outline, wish, level in rated
        if support > likeliest - _FORMAT_DOUBT
        for contrast in [float(abs(wish).sum() + 1e-6)]
        for one, message in _symbols(payload, wish, level, standard_padding)
    )
    return min(fits, key=lambda fit: fit.cost, default=None)


def _format_support(darkness: Floats, level: Level) -> float:
    """How clearly the format bits name this level: 1 at most, and about 0 if they are hidden."""
    version = _version(darkness)
    in_line = (np.indices(darkness.shape) == 8).any(axis=0)  # unlike the version bits
    is_format = in_line & (structure.skeleton(version)[0] == Role.FORMAT)
    seen = (darkness / (np.median(abs(darkness)) + 1e-6)).clip(-1, 1)[is_format]
    each = (structure.fixed_dark(version, level, mask)[is_format] for mask in steering.MASKS)
    return max(float(np.where(dark, seen, -seen).mean()) for dark in each)


def _samples(grey: Image.Image, outline: Outline, blur: float = 0.2) -> Floats:
    """The grey at each module's centre, as if the code were dark on light."""
    square_on = grey_of(outline.rectified(grey, outline.around(0), _PIXELS))
    samples = Grid(0, 0, _PIXELS, _PIXELS, outline.side).sample(square_on, blur)
    return 1 - samples if outline.inverted else samples


def _darkness(grey: Image.Image, outline: Outline) -> Floats:
    """How much darker each module is than its neighbourhood."""
    samples = _samples(grey, outline)
    return local_mean(samples, 9) - samples


def _likeness(darkness: Floats) -> float:
    """The correlation with the patterns that every symbol has; faint pictures score low."""
    roles, dark = structure.skeleton(_version(darkness))
    known = ~np.isin(roles, (Role.DATA, Role.FORMAT))
    sign = np.where(dark[known], 1.0, -1.0)
    return float((darkness[known] * (sign - sign.mean())).mean() / (darkness[known].std() + 0.02))


def _version(modules: Floats) -> int:
    return (len(modules) - 17) // 4


def _decode(plain: Symbol) -> list[str]:
    return [read.text for read in decoders.zxing(plain.render(3))]


def _readings(grey: Image.Image, outline: Outline) -> Iterator[str]:
    """What the modules say at several thresholds, with perfect markers put around them."""
    for blur, window in ((0.2, 9), (0.1, 15), (0.3, 5), (0.1, 7), (0.2, 41)):
        samples = _samples(grey, outline, blur)
        roles, patterns = structure.skeleton(_version(samples))
        seen = np.where(
            np.isin(roles, (Role.DATA, Role.FORMAT)),
            samples < local_mean(samples, window),
            patterns,
        )
        yield from _decode(Symbol(_version(samples), Level.L, 0, seen))


def _soft_readings(grey: Image.Image, outline: Outline) -> Iterator[str]:
    """What the clearest modules spell, where too many faint ones are wrong for a decoder."""
    for one in (outline, outline.transposed()):
        wish = _darkness(grey, one)
        spelled = _spelled(wish, max(Level, key=partial(_format_support, wish)))
        if spelled_out(wish, spelled):
            yield from _decode(spelled)


def _spelled(wish: Floats, level: Level) -> Symbol:
    """The codeword that the clearest modules give, whatever its segments and encoding."""
    each = steering.candidates(np.zeros(0, bool), _version(wish), level, 0, wish, fixed=0)
    return min(each, key=lambda one: steering.mismatch(one, wish))


def _templates(payload: str | None, version: int) -> Floats:
    """What the symbol may look like: its patterns alone, or with the payload as well."""
    is_data = structure.skeleton(version)[0] == Role.DATA
    templates = []
    for level in Level:
        messages = _messages(payload, version, level) if payload else []
        spelled = [symbol.codewords(message, version, level) for message in messages]
        for mask in steering.MASKS:
            templates.append(
                np.where(is_data, 0, 2 * structure.fixed_dark(version, level, mask) - 1)
            )
            templates += [2 * symbol.lay_out(c, version, level, mask).dark - 1 for c in spelled]
    return np.array(templates, np.float32)


def _symbols(
    payload: str, wish: Floats, level: Level, standard_padding: bool
) -> Iterator[tuple[Symbol, Bits | None]]:
    """Every symbol that the maker might have used, with its message, and those that are closer
    still. One without a message is the picture's own spelling of the payload."""
    version = _version(wish)
    paddings = [steering.ALL_FIXED] if standard_padding else [steering.ALL_FIXED, None]
    for message in _messages(payload, version, level):
        for fixed in paddings:
            for one in steering.candidates(message, version, level, 0, wish, fixed):
                yield one, message
    if not standard_padding and _decode(spelled := _spelled(wish, level)) == [payload]:
        yield spelled, None


def _messages(payload: str, version: int, level: Level) -> list[Bits]:
    """The ways in which common encoders write a text, of those that fit."""
    data = payload.encode()
    ways = [[util.QRData(data, util.MODE_8BIT_BYTE)], list(util.optimal_data_chunks(data, 20))]
    messages = [
        symbol.message_bits(payload, version),
        *(symbol.segment_bits(w, version) for w in ways),
    ]
    capacity = structure.data_capacity(version, level)
    return list({one.tobytes(): one for one in messages if len(one) <= capacity}.values())
