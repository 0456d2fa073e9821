"""Places the graph's boxes in rows, with the cause on top, and bends the arrows between them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from rankle.model.pictures import Arrow, Box

_WIDTH, _HEIGHT, _LOW_HEIGHT, _GAP_X, _GAP_Y, _MARGIN, _PER_ROW = 312, 104, 60, 44, 46, 46, 3


@dataclass(frozen=True)
class Spot:
    box: Box
    x: float
    y: float
    width: int
    height: int

    @property
    def middle(self) -> float:
        return self.x + self.width / 2


@dataclass(frozen=True)
class Drawing:
    spots: list[Spot]
    paths: list[tuple[Arrow, str]]
    width: int
    height: float


def lay_out(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> Drawing:
    order = sorted(_along_cycles(len(boxes), arrows), key=lambda index: boxes[index].depth)
    layers = [list(layer) for _, layer in itertools.groupby(order, lambda i: boxes[i].depth)]
    rows = [row for layer in layers for row in _rows(layer)]
    width = max(map(len, rows), default=0) * (_WIDTH + _GAP_X) + 2 * _MARGIN - _GAP_X
    spots: dict[int, Spot] = {}
    y = float(_MARGIN if any(arrow.in_cycle for arrow in arrows) else 12)
    for row in rows:
        is_tall = any(boxes[index].is_thread or len(boxes[index].doing) > 44 for index in row)
        height = _HEIGHT if is_tall else _LOW_HEIGHT
        left = (width - len(row) * (_WIDTH + _GAP_X) + _GAP_X) / 2
        for column, index in enumerate(row):
            spots[index] = Spot(boxes[index], left + column * (_WIDTH + _GAP_X), y, _WIDTH, height)
        y += height + _GAP_Y
    paths = [(arrow, _path(spots[arrow.waiter], spots[arrow.awaited])) for arrow in arrows]
    return Drawing([spots[index] for index in order], paths, width, y - _GAP_Y + 14)


def _rows(layer: list[int]) -> list[list[int]]:
    """Every second row runs backwards, so that a long cycle goes round."""
    size = 2 if len(layer) == 4 else _PER_ROW
    rows = (layer[at : at + size] for at in range(0, len(layer), size))
    return [row[::-1] if number % 2 else row for number, row in enumerate(rows)]


def _along_cycles(count: int, arrows: Sequence[Arrow]) -> list[int]:
    following = {arrow.waiter: arrow.awaited for arrow in arrows if arrow.in_cycle}
    order: dict[int, None] = {}
    for index in range(count):
        while index not in order:
            order[index] = None
            index = following.get(index, index)
    return list(order)


def _path(start: Spot, end: Spot) -> str:
    if start is end:
        x, y = start.middle, start.y
        return f"M{x - 40},{y} C{x - 40},{y - 44} {x + 40},{y - 44} {x + 40},{y - 3}"
    if start.y == end.y:
        return _sideways(start, end)
    way = 1 if start.y < end.y else -1
    y1, y2 = (start.y + start.height, end.y) if way > 0 else (start.y, end.y + end.height)
    tip = y2 - 3 * way
    if abs(y2 - y1) > _GAP_Y:
        # Through the gaps between the rows, and round the outside of those in between.
        x1, x2, side = start.x + 30, end.x + 30, _MARGIN / 3
        lane1, lane2 = y1 + way * _GAP_Y / 2.5, y2 - way * _GAP_Y / 2
        return f"M{x1},{y1} V{lane1} H{side} V{lane2} H{x2} V{tip}"
    # Arrows that share a box reach it apart, each on the side that it comes from.
    lean, shift = (end.middle - start.middle) / 6, 24 if way > 0 else 0
    x1, x2 = start.middle + lean + shift, end.middle - lean + shift
    return f"M{x1},{y1} C{x1},{(y1 + tip) / 2} {x2},{(3 * y1 + tip) / 4} {x2},{tip}"


def _sideways(start: Spot, end: Spot) -> str:
    if 0 < end.x - start.x <= _WIDTH + _GAP_X:
        y = start.y + start.height / 2 - 10
        return f"M{start.x + start.width},{y} L{end.x - 3},{y}"
    if 0 < start.x - end.x <= _WIDTH + _GAP_X:
        y = start.y + start.height / 2 + 10
        return f"M{start.x},{y} L{end.x + end.width + 3},{y}"
    x1, x2, top = start.middle, end.middle, start.y - _MARGIN - 4
    return f"M{x1},{start.y} C{x1},{top} {x2},{top} {x2},{end.y - 3}"
