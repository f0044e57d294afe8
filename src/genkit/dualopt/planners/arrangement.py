"""Turns subjects and their relations into boxes."""

import itertools
import math
from dataclasses import replace

from genkit.dualopt.layout import BBox, Box
from genkit.dualopt.planners import lexicon
from genkit.dualopt.planners.dictionary import BEINGS, Kind
from genkit.dualopt.planners.positions import Distance, Side
from genkit.dualopt.planners.reading import ParsedScene, Subject
from genkit.dualopt.planners.relations import Relation

Cell = tuple[int, int]

# From a subject to the one that it is placed by: columns, then rows.
_DIRECTIONS = {
    Relation.LEFT: (1, 0),
    Relation.RIGHT: (-1, 0),
    Relation.BESIDE: (1, 0),
    Relation.ABOVE: (0, 1),
    Relation.ON: (0, 1),
    Relation.RIDES: (0, 1),
    Relation.BELOW: (0, -1),
}
# Where in its parent's box a worn thing goes.
_WORN = {
    "head": (0.22, 0, 0.78, 0.55),
    "face": (0.22, 0.12, 0.78, 0.42),
    "body": (0.15, 0.3, 0.85, 0.7),
    "legs": (0.2, 0.6, 0.8, 0.98),
}
_FAR = 100  # cells from the middle to a side, which leaves room for any chain of relations
_FRAME = (0.02, 0.02, 0.98, 0.98)
_WIDE_FRAME = (0.2, 0.42, 0.8, 0.88)
_GAP = 0.05  # of a cell, on each side
_MAX_ASPECT = 1.3  # a box's long side over its short side
_MAX_PERSON_ASPECT = 3.5
_PEOPLE_IN_A_ROW = 5
_SMALLER = 0.7  # a cub's box, beside its mother's


def arrange(scene: ParsedScene, aspect: float = 1.0) -> list[Box]:
    """`aspect` is the picture's width over its height."""
    subjects = scene.subjects
    frame = _WIDE_FRAME if scene.is_wide else _FRAME
    if not (scene.relations or scene.sides or scene.distances):
        each = [subject for subject in subjects for _ in range(subject.count)]
        upright = [_is_upright(scene, subject) for subject in each]
        spread = _spread(frame, upright, aspect, scene.is_action or _differ_in_size(scene))
        return [_box(s.phrase, _sized(scene, s, at)) for s, at in zip(each, spread, strict=True)]
    attached = _attachments(scene)
    free = [index for index in range(len(subjects)) if index not in attached]
    placed: dict[int, list[BBox]] = {}
    for index, region in _regions(scene, free, frame).items():
        if any(parent == index and part[1] == 0 for parent, part in attached.values()):
            region = _within(region, (0, 0.32, 1, 1))  # room for a hat
        upright = [_is_upright(scene, subjects[index])] * subjects[index].count
        placed[index] = _spread(region, upright, aspect)
    _rest_on_supports(scene, placed)
    _stand_on_the_ground(scene, placed)
    for parent, part in dict.fromkeys(attached.values()):
        children = [
            i
            for i, at in attached.items()
            if at == (parent, part)
            for _ in range(subjects[i].count)
        ]
        spots = [_part_of(edges, part) for edges in placed[parent]]
        if len(spots) != len(children):
            spots = _spread(spots[0], [False] * len(children), aspect)
        for child, edges in zip(children, spots, strict=True):
            placed.setdefault(child, []).append(edges)
    return [_box(s.phrase, edges) for index, s in enumerate(subjects) for edges in placed[index]]


def _box(phrase: str, edges: BBox) -> Box:
    x0, y0, x1, y1 = (round(min(max(edge, 0), 1), 3) for edge in edges)
    return Box(phrase, (x0, y0, x1, y1))


def _differ_in_size(scene: ParsedScene) -> bool:
    return len({subject.size for subject in scene.subjects if subject.kind in BEINGS}) > 1


def _is_upright(scene: ParsedScene, subject: Subject) -> bool:
    towers = subject.size > 0 and subject.kind in BEINGS and _differ_in_size(scene)
    return subject.kind is Kind.PERSON or towers


def _sized(scene: ParsedScene, subject: Subject, edges: BBox) -> BBox:
    if subject.size >= 0 or subject.kind not in BEINGS or not _differ_in_size(scene):
        return edges
    return _within(edges, ((1 - _SMALLER) / 2, 1 - _SMALLER, (1 + _SMALLER) / 2, 1))


def _within(outer: BBox, part: BBox) -> BBox:
    x0, y0, x1, y1 = outer
    width, height = x1 - x0, y1 - y0
    return x0 + part[0] * width, y0 + part[1] * height, x0 + part[2] * width, y0 + part[3] * height


def _part_of(parent: BBox, part: BBox) -> BBox:
    """What starts at the parent's top edge is worn on its head, and stands out above it."""
    lift = 0.47 if part[1] == 0 else 0
    return _within(parent, (part[0], part[1] - lift, part[2], part[3] - lift))


def _attachments(scene: ParsedScene) -> dict[int, tuple[int, BBox]]:
    """Subjects that go with a parent, and where in the parent's box."""
    attached: dict[int, tuple[int, BBox]] = {}
    for first, relation, second in scene.relations:
        if relation is Relation.INSIDE:
            child, parent, part = first, second, (0.2, 0.05, 0.8, 0.65)
        elif relation is Relation.PERCHES:
            child, parent, part = first, second, (0.6, 0.08, 1.0, 0.4)
        elif relation is Relation.HOLDS:
            child, parent, part = second, first, (0.52, 0.5, 1.0, 0.92)
        elif relation is Relation.WEARS:
            worn_at = lexicon.WORN_AT.get(scene.subjects[second].head, "body")
            child, parent, part = second, first, _WORN[worn_at]
        else:
            continue
        if parent in attached and relation is not Relation.INSIDE:
            parent = attached[parent][0]  # "a man wearing a hat holding a cup"
        parents = {parent for parent, _ in attached.values()}
        if child != parent and parent not in attached and child not in parents:
            attached[child] = parent, part
    return attached


def _regions(scene: ParsedScene, free: list[int], frame: BBox) -> dict[int, BBox]:
    """What is overhead takes a band at the top, and what is far away a small place at a side."""
    distant = [index for index in free if index in scene.distances]
    if len(distant) == len(free):
        distant = []
    overhead = [index for index in distant if scene.distances[index] is Distance.OVERHEAD]
    far = [index for index in distant if index not in overhead]
    near = [index for index in free if index not in distant]
    regions = {}
    is_crowded = sum(scene.subjects[index].count for index in near) > 2
    is_crowded |= any(index in scene.sides for index in near)  # a side would push them off theirs
    if overhead or (far and is_crowded) or len(far) > 1:
        band = sorted(overhead + far, key=lambda index: scene.sides.get(index, (0, 0)))
        for column, index in enumerate(band):
            across = scene.sides.get(index, (0, 0))[0]
            at, parts = (1 + across, 3) if across and len(band) == 1 else (column, len(band))
            regions[index] = _within(frame, (at / parts, 0, (at + 1) / parts, 0.3))
        frame = _within(frame, (0, 0.3, 1, 1))
    elif far:
        on_left = scene.sides.get(far[0], (0, 0))[0] < 0
        regions[far[0]] = _within(frame, (0, 0, 0.3, 0.5) if on_left else (0.7, 0, 1, 0.5))
        frame = _within(frame, (0.3, 0.1, 1, 1) if on_left else (0, 0.1, 0.7, 1))
    scene = replace(scene, sides={i: side for i, side in _sides(scene).items() if i in near})
    cells = _cells(scene, near)
    columns, rows = (_lines(scene, cells, axis) for axis in (0, 1))
    # A column is wider for several of a kind.
    counts = [[scene.subjects[i].count for i in cells if cells[i][0] == c] for c in columns]
    starts = [0, *itertools.accumulate(math.sqrt(max(each, default=1)) for each in counts)]
    stacked = _stacked(scene)
    for index, (column, row) in cells.items():
        at, y = columns.index(column), rows.index(row) / len(rows)
        top, bottom = y, y + 1 / len(rows)
        # Whatever has a column to itself reaches the ground, and what is tall fills it.
        is_alone = sum(other == column for other, _ in cells.values()) == 1
        subject = scene.subjects[index]
        is_tall = _is_upright(scene, subject) or subject.kind is Kind.BUILDING
        if is_alone and not scene.sides.get(index, (0, 0))[1] and index not in stacked:
            top, bottom = 0 if is_tall else top, 1
        regions[index] = _within(
            frame, (starts[at] / starts[-1], top, starts[at + 1] / starts[-1], bottom)
        )
    return regions


def _stacked(scene: ParsedScene) -> set[int]:
    """The subjects that are above or below another."""
    return {i for a, r, b in scene.relations if _DIRECTIONS.get(r, (0, 0))[1] for i in (a, b)}


def _stand_on_the_ground(scene: ParsedScene, placed: dict[int, list[BBox]]) -> None:
    """Whatever is beside people stands where they do, unless something is under it."""
    people = [i for i in placed if _is_upright(scene, scene.subjects[i])]
    ground = max((edges[3] for i in people for edges in placed[i]), default=0)
    raised = (
        _stacked(scene) | scene.distances.keys() | {i for i in scene.sides if scene.sides[i][1]}
    )
    for index in placed.keys() - raised:
        (x0, y0, x1, y1), *more = placed[index]
        others = [edges for i in placed if i != index for edges in placed[i]]
        if not more and y1 < ground and not any(a < x1 and x0 < c for a, _, c, _ in others):
            placed[index] = [(x0, y0 + ground - y1, x1, ground)]


def _sides(scene: ParsedScene) -> dict[int, Side]:
    """What is between two subjects that each have their side is in the middle."""
    left, right = (
        {a for a, r, b in scene.relations if r is relation and b in scene.sides}
        for relation in (Relation.LEFT, Relation.RIGHT)
    )
    return dict.fromkeys(sorted(left & right), (0, 0)) | scene.sides


def _cells(scene: ParsedScene, free: list[int]) -> dict[int, Cell]:
    """A grid cell for each subject: at its side of the picture, next to a subject that it is
    related to, or else in a column of its own."""
    links = [(a, b, *_DIRECTIONS[r]) for a, r, b in scene.relations if r in _DIRECTIONS]
    links += [(b, a, -dx, -dy) for a, b, dx, dy in links]
    beside = [{a, b} for a, r, b in scene.relations if r is Relation.BESIDE]
    cells: dict[int, Cell] = {}
    while left := [index for index in free if index not in cells]:
        sided = next((index for index in left if index in scene.sides), None)
        linked = next((link for link in links if link[0] in cells and link[1] in left), None)
        if sided is not None:
            across, down = scene.sides[sided]
            index, cell, step = sided, (_FAR * across, _FAR * down), (0, 1) if across else (1, 0)
        elif linked:
            (column, row), (across, down) = cells[linked[0]], linked[2:]
            if across and abs(column) == _FAR and {*linked[:2]} in beside:
                across = (
                    -1 if column > 0 else 1
                )  # which leaves the edge to what is said to be there
            # Two things on one table stand side by side.
            index, cell, step = linked[1], (column + across, row + down), (across or 1, 0)
        else:
            index, cell, step = left[0], (_free_column(scene, cells), 0), (1, 0)
        while cell in cells.values():
            cell = cell[0] + step[0], cell[1] + step[1]
        cells[index] = cell
    return cells


def _free_column(scene: ParsedScene, cells: dict[int, Cell]) -> int:
    """Never beyond what is said to be at the right."""
    used = {column for column, _ in cells.values()}
    empty = [column for column in _lines(scene, cells, 0) if column not in used]
    inner = [column for column in used if abs(column) < _FAR // 2]
    return min(empty, default=max(inner, default=0) + 1)


def _lines(scene: ParsedScene, cells: dict[int, Cell], axis: int) -> list[int]:
    """The columns or rows in use. One at a side of the picture leaves room at the other, and one
    in the middle has as many to its left as to its right."""
    opposite = {-_FAR * side[axis] for side in scene.sides.values() if side[axis]}
    lines = {cell[axis] for cell in cells.values()} | opposite
    if axis == 0 and (0, 0) in scene.sides.values():
        for sign in (1, -1):
            while sum(sign * line < 0 for line in lines) > sum(sign * line > 0 for line in lines):
                lines.add(next(n for n in itertools.count(sign, sign) if n not in lines))
    return sorted(lines)


def _spread(region: BBox, upright: list[bool], aspect: float, in_a_row: bool = False) -> list[BBox]:
    """Boxes in centred rows, as large as the region allows: square, or tall if `upright`."""
    count = len(upright)
    width, height = (region[2] - region[0]) * aspect, region[3] - region[1]
    columns = max(
        range(count, 0, -1), key=lambda n: round(min(width / n, height / math.ceil(count / n)), 6)
    )
    if (in_a_row or 3 * sum(upright) >= count) and count <= _PEOPLE_IN_A_ROW:
        columns = count
    rows = math.ceil(count / columns)
    cell_width, cell_height = width / columns, height / rows
    half_x = (0.5 - _GAP) * min(1, _MAX_ASPECT * cell_height / cell_width) / columns
    limits = [_MAX_PERSON_ASPECT if is_upright else _MAX_ASPECT for is_upright in upright]
    halves = [(0.5 - _GAP) * min(1, limit * cell_width / cell_height) / rows for limit in limits]
    boxes = []
    for index, half_y in enumerate(halves):
        row, column = divmod(index, columns)
        in_row = min(columns, count - row * columns)
        x = 0.5 + (column - (in_row - 1) / 2) / columns
        y = (row + 0.5) / rows
        # All stand on one line, a little below the middle.
        y += 0.3 * (0.5 / rows - max(halves)) + max(halves) - half_y
        boxes.append(_within(region, (x - half_x, y - half_y, x + half_x, y + half_y)))
    return boxes


def _rest_on_supports(scene: ParsedScene, placed: dict[int, list[BBox]]) -> None:
    """A support reaches up to what is on it, and under all of that. A rider overlaps it."""
    for upper, relation, lower in scene.relations:
        if relation not in (Relation.ON, Relation.RIDES) or not {upper, lower} <= placed.keys():
            continue
        top, feet = min(e[1] for e in placed[lower]), max(e[3] for e in placed[upper])
        if top < min(e[3] for e in placed[upper]) - 0.2:
            continue  # another statement put it elsewhere
        placed[lower] = [(a, b - max(top - feet, 0), c, d) for a, b, c, d in placed[lower]]
        if len(placed[lower]) == 1:
            ((x0, y0, x1, y1),), above = placed[lower], placed[upper]
            placed[lower] = [
                (min(x0, *(e[0] for e in above)), y0, max(x1, *(e[2] for e in above)), y1)
            ]
        if relation is Relation.RIDES:
            sink = 0.35 * (placed[lower][0][3] - placed[lower][0][1])
            placed[upper] = [(a, b, c, d + sink) for a, b, c, d in placed[upper]]
