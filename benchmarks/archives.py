"""Published collections of models, which come as folders or as zip archives."""

import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def unpacked(path):
    """Yield the folder `path`, or a temporary one that holds what the archive does."""
    if path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
        yield Path(folder)
