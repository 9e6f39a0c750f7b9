"""Write a larger network as a stoichiometry matrix times a vector of rates.

That compiles as a loop for each form of kinetic law, where a tensor for each reaction and a sum
for each species would be a loop each, and several more in every derivative.
"""

from __future__ import annotations

from diffsl_lab.importing.sbml.equations import Equations, Row, TensorText, species_rate
from diffsl_lab.importing.sbml.formulas import Formula, product, subscripted
from diffsl_lab.importing.sbml.network import Network

# With fewer, sums read better, and run faster once the optimising tier has written them out.
FEWEST_REACTIONS = 100

_Columns = dict[str, dict[int, float]]
"""By reaction, and then by the species' row."""


def gather_reactions(equations: Equations, network: Network) -> None:
    reactions = [name for name, symbol in network.symbols.items() if symbol.kind == "reaction"]
    species = [name for name in network.symbols if name in network.changes]
    if len(reactions) < FEWEST_REACTIONS or not species:
        return
    rates, matrix, flows = (_unused(n, network) for n in ("reactions", "stoichiometry", "flows"))
    columns: _Columns = {name: {} for name in reactions}
    for row, name in enumerate(species):
        terms: list[Formula] = [subscripted(flows, f"[{row}]")]
        for change in network.changes[name]:
            if isinstance(count := change.stoichiometry, float):
                column = columns[change.reaction]
                column[row] = column.get(row, 0.0) + (count if change.is_product else -count)
            else:
                terms.append(change.term)
        holder = equations.holders[name]
        rate = species_rate(network, name, holder, terms)
        equations.states[holder] = equations.states[holder]._replace(rate=rate)
    flow = product(subscripted(matrix, "_ij"), subscripted(rates, "_j"))
    equations.tensors[rates] = _rates(equations, network, reactions)
    equations.tensors[matrix] = _matrix(columns, species)
    equations.tensors[flows] = TensorText("i", [Row([("", flow)])])


def _unused(name: str, network: Network) -> str:
    return f"the.{name}" if name in network.symbols else name


def _rates(equations: Equations, network: Network, reactions: list[str]) -> TensorText:
    """A reaction is a label of this vector, unless another needs it beforehand."""
    needed = equations.sources(*(network.assigned[name] for name in reactions))
    rows = []
    for name in reactions:
        is_label = name in equations.changing and name not in needed
        block = (name, network.assigned[name]) if is_label else ("", name)
        rows.append(Row([block], network.title_of(name)))
    return TensorText("i", rows)


def _matrix(columns: _Columns, species: list[str]) -> TensorText:
    def side(column: dict[int, float], sign: int) -> str:
        counts = ((sign * count, species[row]) for row, count in column.items())
        return " + ".join(n if k == 1 else f"{k:g} {n}" for k, n in counts if k > 0)

    rows = []
    for at, (name, column) in enumerate(columns.items()):
        if entries := [((row, at), count) for row, count in column.items() if count]:
            rows.append(Row(entries, f"{name}: {side(column, -1)} -> {side(column, 1)}"))
    last_row, last_column = len(species) - 1, len(columns) - 1
    if not next(reversed(columns.values())).get(last_row):
        rows.append(Row([((last_row, last_column), 0.0)]))
    return TensorText("ij", rows)
