"""The grammar of the synthetic scenes' captions. Preprocessing writes captions with it, and evaluation parses them."""

import re
from typing import NamedTuple

from seqgen.errors import UserError


class Layout(NamedTuple):
    template: str  # the caption, with {} for each item
    cells: list[tuple[int, int]]  # each item's (row, column) on the 2×2 grid, in the order of the caption


TWO_ITEM_LAYOUTS = [
    Layout("{} above {}", [(0, 0), (1, 0)]),
    Layout("{} above {}", [(0, 1), (1, 1)]),
    Layout("{} to the left of {}", [(0, 0), (0, 1)]),
    Layout("{} to the left of {}", [(1, 0), (1, 1)]),
]
THREE_ITEM_LAYOUTS = [
    Layout("{} above {}, with {} at the top left", [(0, 1), (1, 1), (0, 0)]),
    Layout("{} above {}, with {} at the top right", [(0, 0), (1, 0), (0, 1)]),
    Layout("{} above {}, with {} at the bottom left", [(0, 1), (1, 1), (1, 0)]),
    Layout("{} above {}, with {} at the bottom right", [(0, 0), (1, 0), (1, 1)]),
]
LAYOUTS = 2 * TWO_ITEM_LAYOUTS + THREE_ITEM_LAYOUTS  # sampled uniformly, so two thirds of the scenes have two items


def count_items(caption: str) -> int:
    """Return the number of items in the scene that the reference `caption` describes."""
    for layout in THREE_ITEM_LAYOUTS + TWO_ITEM_LAYOUTS:  # a longer template extends a shorter one, so it is first
        if re.fullmatch(layout.template.replace("{}", ".+"), caption):
            return len(layout.cells)
    raise UserError(f'the caption "{caption}" matches no scene layout; prepare the data set again')
