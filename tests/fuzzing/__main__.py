"""With tests/ on the path: `python -m fuzzing texts|tables|networks FIRST_SEED LAST_SEED`."""

import importlib
import sys
import traceback

kind, first, last = sys.argv[1], *map(int, sys.argv[2:])
check = importlib.import_module(f"fuzzing.{kind}").check
accepted = failures = 0
for seed in range(first, last):
    try:
        accepted += check(seed)
    except Exception:
        failures += 1
        print(f"seed {seed}:\n{traceback.format_exc(-3)}", flush=True)
print(f"{last - first} {kind}, {accepted} of them accepted, {failures} failures")
sys.exit(bool(failures))
