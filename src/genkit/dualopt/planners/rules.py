"""The default planner, which needs no download and no key: subjects and relations into boxes."""

import math

from genkit.dualopt.layout import MAX_BOXES, BBox, Box
from genkit.dualopt.planners import lexicon
from genkit.dualopt.planners.reading import ParsedScene, read
from genkit.dualopt.planners.relations import Relation
from genkit.runtime.errors import InputError

Cell = tuple[int, int]

# From a subject to the one that it is placed by: columns, then rows.
_DIRECTIONS = {
    Relation.LEFT: (1, 0),
    Relation.RIGHT: (-1, 0),
    Relation.BESIDE: (1, 0),
    Relation.ABOVE: (0, 1),
    Relation.ON: (0, 1),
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
_GAP = 0.05  # of a cell, on each side
_MAX_ASPECT = 1.3  # a box's long side over its short side


def plan(text: str, aspect: float) -> list[Box]:
    scene = read(text)
    total = sum(subject.count for subject in scene.subjects)
    if not total:
        raise InputError(
            "Found no subject to place in the prompt. Give boxes with --box, "
            "or let a language model plan them with --planner."
        )
    if total > MAX_BOXES:
        raise InputError(
            f"The prompt asks for {total} subjects and the limit is {MAX_BOXES} boxes. "
            "Ask for fewer, or give a group one box with --box."
        )
    return arrange(scene, aspect)


def arrange(scene: ParsedScene, aspect: float = 1.0) -> list[Box]:
    """`aspect` is the picture's width over its height."""
    subjects = scene.subjects
    if not (scene.relations or scene.sides):
        phrases = [subject.phrase for subject in subjects for _ in range(subject.count)]
        return [*map(_box, phrases, _spread(_FRAME, len(phrases), aspect))]
    attached = _attachments(scene)
    cells = _cells(scene, [index for index in range(len(subjects)) if index not in attached])
    columns, rows = (_lines(scene, cells, axis) for axis in (0, 1))
    placed: dict[int, list[BBox]] = {}
    for index, (column, row) in cells.items():
        x, y = columns.index(column) / len(columns), rows.index(row) / len(rows)
        region = _within(_FRAME, (x, y, x + 1 / len(columns), y + 1 / len(rows)))
        if any(parent == index and part[1] == 0 for parent, part in attached.values()):
            region = _within(region, (0, 0.32, 1, 1))  # room for a hat
        placed[index] = _spread(region, subjects[index].count, aspect)
    for parent, part in dict.fromkeys(attached.values()):
        children = [
            i
            for i, at in attached.items()
            if at == (parent, part)
            for _ in range(subjects[i].count)
        ]
        each = [_part_of(edges, part) for edges in placed[parent]]
        spots = each if len(each) == len(children) else _spread(each[0], len(children), aspect)
        for child, edges in zip(children, spots, strict=True):
            placed.setdefault(child, []).append(edges)
    _rest_on_supports(scene, placed)
    return [_box(s.phrase, edges) for index, s in enumerate(subjects) for edges in placed[index]]


def _box(phrase: str, edges: BBox) -> Box:
    x0, y0, x1, y1 = (round(min(max(edge, 0), 1), 3) for edge in edges)
    return Box(phrase, (x0, y0, x1, y1))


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


def _cells(scene: ParsedScene, free: list[int]) -> dict[int, Cell]:
    """A grid cell for each subject: at its side of the picture, next to a subject that it is
    related to, or else in a column of its own."""
    links = [(a, b, *_DIRECTIONS[r]) for a, r, b in scene.relations if r in _DIRECTIONS]
    links += [(b, a, -dx, -dy) for a, b, dx, dy in links]
    cells: dict[int, Cell] = {}
    while left := [index for index in free if index not in cells]:
        sided = next((index for index in left if index in scene.sides), None)
        linked = next((link for link in links if link[0] in cells and link[1] in left), None)
        if sided is not None:
            across, down = scene.sides[sided]
            index, cell, step = sided, (_FAR * across, _FAR * down), (0, 1) if across else (1, 0)
        elif linked:
            index, cell, step = linked[1], cells[linked[0]], linked[2:]
        else:
            used = {column for column, _ in cells.values()}
            empty = [column for column in _lines(scene, cells, 0) if column not in used]
            index, cell, step = left[0], (min(empty, default=max(used, default=0) + 1), 0), (1, 0)
        while cell in cells.values():
            cell = cell[0] + step[0], cell[1] + step[1]
        cells[index] = cell
    return cells


def _lines(scene: ParsedScene, cells: dict[int, Cell], axis: int) -> list[int]:
    """The columns or rows in use. One at a side of the picture leaves room at the other."""
    opposite = {-_FAR * side[axis] for side in scene.sides.values() if side[axis]}
    return sorted({cell[axis] for cell in cells.values()} | opposite)


def _spread(region: BBox, count: int, aspect: float) -> list[BBox]:
    """`count` boxes, as large and as square as the region allows, in centred rows."""
    width, height = (region[2] - region[0]) * aspect, region[3] - region[1]
    columns = max(
        range(count, 0, -1), key=lambda n: round(min(width / n, height / math.ceil(count / n)), 6)
    )
    rows = math.ceil(count / columns)
    cell_width, cell_height = width / columns, height / rows
    half_x = (0.5 - _GAP) * min(1, _MAX_ASPECT * cell_height / cell_width) / columns
    half_y = (0.5 - _GAP) * min(1, _MAX_ASPECT * cell_width / cell_height) / rows
    boxes = []
    for index in range(count):
        row, column = divmod(index, columns)
        in_row = min(columns, count - row * columns)
        x = 0.5 + (column - (in_row - 1) / 2) / columns
        y = (row + 0.5) / rows
        y += 0.3 * (0.5 / rows - half_y)  # things stand a little below the middle
        boxes.append(_within(region, (x - half_x, y - half_y, x + half_x, y + half_y)))
    return boxes


def _rest_on_supports(scene: ParsedScene, placed: dict[int, list[BBox]]) -> None:
    """Close the gap under a subject that is on another."""
    for upper, relation, lower in scene.relations:
        if relation is Relation.ON:
            gap = min(e[1] for e in placed[lower]) - max(e[3] for e in placed[upper])
            placed[lower] = [(a, b - max(gap, 0), c, d) for a, b, c, d in placed[lower]]
