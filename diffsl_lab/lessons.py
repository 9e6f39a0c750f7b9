"""Copying the lessons out of the package."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import metadata
from pathlib import Path


def copy_lessons(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each lesson's place in `folder`, and whether it was written or was there already."""
    lessons = _find_lessons()
    if not lessons:
        raise RuntimeError("this installation has no lessons: install diffsl-lab again")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    for lesson in lessons:
        path = folder / lesson.name
        yield path, _write_new(path, lesson.read_bytes())


def _find_lessons() -> list[Path]:
    checkout = Path(__file__).parents[1]
    if (checkout / "pyproject.toml").is_file() and (checkout / "notebooks").is_dir():
        return sorted(checkout.glob("notebooks/*.ipynb"))
    installed = metadata.files("diffsl-lab") or []
    return sorted(Path(file.locate()) for file in installed if file.suffix == ".ipynb")


def _write_new(path: Path, content: bytes) -> bool:
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()  # Or the next run would take half a lesson for the user's own work.
        raise
    return True
