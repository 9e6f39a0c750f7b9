"""How much memory this process has needed."""

import re
import sys
from pathlib import Path


def peak_bytes():
    """Return the largest resident size of this process so far, or NaN where that is not known."""
    status = Path("/proc/self/status")
    # Linux's `ru_maxrss` starts at the size of the parent process; this one starts afresh.
    if status.exists() and (found := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return 1024 * int(found[1])
    if sys.platform == "win32":
        return float("nan")
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
