"""Read the files that a PEtab problem's YAML file names. Nothing is fetched."""

from __future__ import annotations

import io
import math
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from diffsl_lab.syntax import read_text
from diffsl_lab.syntax.source import Source

try:
    import petab.v1 as petab
except ImportError:
    raise ImportError('PEtab problems need petab: pip install "diffsl-lab[petab]"') from None

_MOST_CHARACTERS = 500_000_000
_NEEDED = {
    "parameter": ["parameterId", "parameterScale", "estimate"],
    "condition": ["conditionId"],
    "observable": ["observableId", "observableFormula", "noiseFormula"],
    "measurement": ["observableId", "simulationConditionId", "time", "measurement"],
}


class PetabTables(NamedTuple):
    """The tables are DataFrames. All but the measurements are indexed by their ids."""

    model: Source
    parameters: Any
    conditions: Any
    observables: Any
    measurements: Any


def read_tables(path: str | os.PathLike[str]) -> PetabTables:
    path = Path(path)
    config = _read_yaml(path)

    def named(key: str) -> list[Path]:
        given = config["problems"][0].get(key, config.get(key)) or []
        names = [str(name) for name in (given if isinstance(given, list) else [given])]
        if remote := [name for name in names if "://" in name]:
            raise ValueError(f"{path.name} names {remote[0]}, which is remote, and is not fetched")
        if not names:
            raise ValueError(f"{path.name} has no `{key}`")
        return [path.parent / name for name in names]

    model, *others = named("sbml_files")
    if others or len(config["problems"]) > 1:
        raise ValueError(f"{path.name} has several models, which is not supported")
    return PetabTables(
        Source(read_text(model), str(model)),
        _read_table(named("parameter_file"), "parameter"),
        *(_read_table(named(f"{k}_files"), k) for k in ("condition", "observable", "measurement")),
    )


def _read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        config = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise ValueError(f"{path.name} is no YAML file: {error}") from None
    problems = config.get("problems") if isinstance(config, dict) else None
    if isinstance(config, dict) and str(config.get("format_version", 1)).split(".")[0] != "1":
        version = config["format_version"]
        raise ValueError(f"{path.name} is in PEtab version {version}: only 1 is supported")
    if not (isinstance(problems, list) and problems and isinstance(problems[0], dict)):
        raise ValueError(f"{path.name} is no PEtab problem: give the YAML file that has `problems`")
    if config.get("extensions"):
        raise ValueError(f"{path.name} uses extensions of PEtab, which are not supported")
    return dict(config)


def _read_table(paths: list[Path], kind: str) -> Any:
    import pandas as pd

    parts = []
    for path in paths:
        text = io.StringIO(read_text(path, limit=_MOST_CHARACTERS))
        try:
            part = pd.read_csv(text, sep="\t", index_col=False)
        except ValueError as error:
            raise ValueError(f"{path.name} is no table: {error}") from None
        part = part.rename(columns=str.strip).dropna(how="all")
        if missing := [name for name in _NEEDED[kind] if name not in part]:
            raise ValueError(f"{path.name} has no column {missing[0]!r}, between tabs")
        is_blank = part.columns.str.startswith("Unnamed: ") & part.isna().all().to_numpy()
        parts.append(part.loc[:, ~is_blank].map(lambda x: x.strip() if isinstance(x, str) else x))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Those of petab.
        table = getattr(petab, f"get_{kind}_df")(pd.concat(parts, ignore_index=True))
    if len(repeated := table.index[table.index.duplicated()]):
        raise ValueError(f"the {kind} table has {repeated[0]!r} twice")
    return table


def is_empty(cell: Any) -> bool:
    return bool(petab.is_empty(cell))


def number_or_id(cell: Any) -> float | str:
    """Return NaN for an empty cell."""
    return math.nan if is_empty(cell) else petab.to_float_if_float(cell)


def listed_values(cell: Any) -> list[float | str]:
    """Read a cell such as `0.5;sigma`."""
    return [
        x if isinstance(x, str) else float(x) for x in petab.split_parameter_replacement_list(cell)
    ]


def word(row: Any, column: str, allowed: dict[Any, Any], about: str) -> Any:
    """Return the meaning of a cell. An empty one means the first that is allowed."""
    if is_empty(cell := row.get(column)):
        return next(iter(allowed.values()))
    if cell not in allowed:
        raise ValueError(f"{about} has the {column} {cell!r}: choose from {', '.join(allowed)}")
    return allowed[cell]
