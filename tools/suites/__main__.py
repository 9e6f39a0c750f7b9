"""Run published test suites, each given as a folder or a zip archive."""

import argparse
import sys
import zipfile
from pathlib import Path

from benchmarks.archives import unpacked
from tools.suites import petab, sbml

# Each has `find(folder)`, which gives its cases by name, and `run(cases)`, which says if they pass.
SUITES = [sbml, petab]


def run(path, wanted):
    with unpacked(path) as folder:
        for suite in SUITES:
            if cases := suite.find(folder):
                chosen = {name: case for name, case in cases.items() if wanted(name)}
                print(f"{path}: {len(chosen)} of {len(cases)} cases", flush=True)
                return suite.run(chosen)
    sys.exit(f"{path} holds no suite that is known here")


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.suites", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="SUITE")
    parser.add_argument("--only", nargs="+", metavar="CASE", help="run only these cases")
    options = parser.parse_args()
    for path in options.paths:
        if not (path.is_dir() or zipfile.is_zipfile(path)):
            parser.error(f"{path} is neither a folder nor a zip archive")
    passed = [run(path, lambda name: name in (options.only or [name])) for path in options.paths]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
