"""Replies as JSON and arrays apart, which `channel.js` puts together again."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def pack(value: Any, buffers: list[bytes]) -> Any:
    """Return `value` as JSON, with its arrays moved to `buffers`."""
    if isinstance(value, np.ndarray):
        buffers.append(value.astype(value.dtype.newbyteorder("<")).tobytes())
        return {"$buffer": len(buffers) - 1, "type": value.dtype.name, "shape": list(value.shape)}
    if isinstance(value, dict):
        return {key: pack(each, buffers) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [pack(each, buffers) for each in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
