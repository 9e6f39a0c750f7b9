"""Take several rows of a dense product at once (unroll and jam). No result changes by a bit.

The rows share their loads of the vector, and their sums run side by side. A product with a few
columns, as the Jacobian of a network's layer is, then needs no index tables either.
"""

from __future__ import annotations

import numpy as np

from diffsl_lab.kernels.builder import Builder
from diffsl_lab.kernels.ir import Access, Loop, Nest, Store, counters, make_loop

_ROWS_AT_ONCE = (4, 6, 8, 5, 7, 3, 2)
_LONGEST_BODY = 12
_MOST_TABLED_POINTS = 1 << 21


def jam_rows(loop: Loop) -> Loop:
    """Return the loop with several rows to a point, if it is a dense product that allows it."""
    nest = loop.nest
    is_product = nest.sums_in_lanes and nest.kept == 1 and len(nest.extents) == 2
    if is_product and len(loop.body) <= _LONGEST_BODY:
        for count in _ROWS_AT_ONCE:
            if nest.rows % count == 0 and (jammed := _jam(loop, count)):
                return jammed
    return loop


def _jam(loop: Loop, count: int) -> Loop | None:
    nest = loop.nest._replace(extents=(loop.nest.rows // count, loop.nest.extents[1]))
    builder, stores = Builder(), list[Store]()
    for row in range(count):
        moved: dict[Access, Access] = {}
        for access in loop.accesses():
            if (strided := _every(access, row, count, nest)) is None:
                return None
            moved[access] = strided
        values = builder.copy(loop.remap(moved.__getitem__).body, builder.load)
        for store in loop.stores:
            value = values[store.value].position
            stores.append(store._replace(access=moved[store.access], value=value))
    return make_loop(nest, builder.body, stores, loop.owner)


def _every(access: Access, first: int, count: int, nest: Nest) -> Access | None:
    """Return the access of every `count`-th row from `first` on, if strides can describe it."""
    down, along = access.strides
    rows = Access(access.buffer, access.offset + first * down, (count * down, along), access.table)
    if access.table is None:
        return rows
    if nest.points * count > _MOST_TABLED_POINTS:
        return None
    at = rows.positions(nest).reshape(nest.extents)
    corner = int(at[0, 0])
    strides = int(at[min(1, len(at) - 1), 0]) - corner, int(at[0, 1]) - corner
    strided = Access(access.buffer, corner, strides)
    return strided if np.all(strided.grid(counters(nest)) == at) else None
