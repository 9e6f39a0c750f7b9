"""J·v and w·J, as sweeps over a function's linearised loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from diffsl_lab.kernels.builder import Builder, Value
from diffsl_lab.kernels.ir import Access, Buffer, Loop, Store, make_loop
from diffsl_lab.kernels.partials import Linearisation
from diffsl_lab.kernels.shaping import accumulate, flatten, merge_small, pack, rearrange, tidy

Tape = dict[Buffer, list[Linearisation]]
"""The linearised loops that fill each buffer, in order. The last buffer is the result."""


def forward_sweep(tape: Tape, seeds: Mapping[Buffer, Buffer], result: Buffer) -> list[Loop]:
    """Return loops that carry the tangents in `seeds` to the tangent of the last buffer."""
    tangents = dict(seeds)
    last = next(reversed(tape))
    loops: list[Loop] = []
    for buffer, linearisations in tape.items():
        tangent = result if buffer is last else Buffer(f"{buffer.name}.tangent", buffer.size)
        own = []
        for loop, terms in linearisations:
            builder = Builder()
            total: Value | None = None
            for term in terms:
                if term.source.buffer not in tangents:
                    continue
                builder.span = term.span
                share = term.times(builder.load(term.source.on(tangents[term.source.buffer])))
                if total is None:
                    total = -share if term.negative else share
                else:
                    total = total - share if term.negative else total + share
            if total is not None:
                store = Store(loop.stores[0].access.on(tangent), total.position)
                own.append(make_loop(loop.nest, builder.body, [store], loop.owner))
        if own:
            tangents[buffer] = tangent
        loops += accumulate(tangent, own, complete=True) if buffer is last else own
    return loops


def reverse_sweep(tape: Tape, seed: Buffer, results: Mapping[Buffer, Buffer]) -> list[Loop]:
    """Return loops that carry `seed`, the last buffer's cotangent, back to those in `results`."""
    cotangents = {next(reversed(tape)): seed, **results}
    shares: defaultdict[Buffer, list[Loop]] = defaultdict(list)
    loops: list[Loop] = []
    for buffer in reversed(tape):
        if buffer not in cotangents:
            continue
        loops += accumulate(cotangents[buffer], merge_small(shares.pop(buffer, [])))
        for loop, terms in tape[buffer]:
            for term in terms:
                source = term.source.buffer
                if source not in cotangents:
                    cotangents[source] = Buffer(f"{source.name}.cotangent", source.size)
                builder = Builder()
                builder.span = term.span
                share = term.times(builder.load(loop.stores[0].access.on(cotangents[buffer])))
                share = -share if term.negative else share
                store = Store(term.source.on(cotangents[source]), share.position)
                shares[source].append(
                    _gather(make_loop(loop.nest, builder.body, [store], loop.owner))
                )
    for buffer, cotangent in results.items():
        loops += accumulate(cotangent, merge_small(shares[buffer]), complete=True)
    return loops


def _gather(scatter: Loop) -> Loop:
    """Reorder a loop that adds to any places, so that each kept point has a place of its own."""
    nest, target = scatter.nest, scatter.stores[0].access
    if nest.bounds is not None or not _is_regular(target, nest.extents):
        return pack(flatten(scatter))
    dims = range(len(nest.extents))
    kept = sorted((dim for dim in dims if target.strides[dim]), key=lambda d: -target.strides[d])
    return tidy(rearrange(scatter, kept, [dim for dim in dims if dim not in kept]))


def _is_regular(access: Access, extents: tuple[int, ...]) -> bool:
    """Tell whether only the dimensions of stride 0 bring `access` to the same place twice."""
    reach = 0
    for stride, extent in sorted(zip(map(abs, access.strides), extents, strict=True)):
        if 0 < stride <= reach:
            return False
        reach += stride * (extent - 1)
    return access.table is None
