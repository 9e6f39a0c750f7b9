"""Run tests on other people's platforms, from x86-64 Linux. docs/platforms.md says what it needs.

    python tools/platforms.py windows colab
    python tools/platforms.py windows -- tests/jit -x    # these tests, in place of the usual ones

Each platform is set up once, below `.platforms` or the folder that DIFFSL_LAB_PLATFORMS names.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
HOME = Path(os.environ.get("DIFFSL_LAB_PLATFORMS") or ROOT / ".platforms").resolve()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
PACKAGES = [*PROJECT["dependencies"], "pytest"]
EXTRAS = [PROJECT["optional-dependencies"][name] for name in ("pandas", "excel", "petab", "dask")]
USERS_PACKAGES = sum(EXTRAS, PROJECT["dependencies"])
TEST_TOOLS = ["ipykernel", "mpmath", "nbclient", "pytest", "pytest-xdist"]
PIP = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--prefer-binary"]

# The child of an emulated process is not emulated, so these start none.
NUMERICS = ["tests/test_conformance.py", "tests/platforms/test_numerics.py"]
# Not tests/test_interrupts.py: under Wine, a kernel can be too slow for its time limits.
SYSTEM = ["tests/platforms/test_system.py", "tests/jit", "tests/threads", "tests/test_cli.py"]
WITHOUT_A_BROWSER = ["-m", "not slow", "-n", "auto", "--dist", "loadfile", "tests"]
COLAB_PINS = [
    "ipykernel==6.17.1",
    "ipython==7.34.0",
    "ipywidgets==7.7.1",
    "jupyter_client==7.4.9",
    "matplotlib==3.10.0",
    "numpy==2.0.2",
    "pandas==2.2.2",
    "traitlets==5.7.1",
]


class Platform(NamedTuple):
    python: list[str | Path]
    environment: dict[str, str]
    tests: list[str]


def run(*command, **options):
    return subprocess.run(command, check=True, **options)


def need(program: str, remedy: str) -> str:
    return shutil.which(program) or sys.exit(f"{program} is missing: {remedy}")


def is_stale(folder: Path, packages: list[str]) -> bool:
    record = folder / "packages.txt"
    return not record.is_file() or record.read_text(encoding="utf-8").splitlines() != packages


@contextmanager
def filling(folder: Path, packages: list[str]) -> Iterator[None]:
    """Start `folder` afresh, and record what it holds only if all went well."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    yield
    (folder / "packages.txt").write_text("\n".join(packages), encoding="utf-8")


def install_wheels(site: Path, packages: list[str], version: str, *tags: str) -> None:
    if is_stale(site, packages):
        options = ["--target", site, "--python-version", version, "--only-binary", ":all:"]
        options += [f"--platform={tag}" for tag in tags]
        with filling(site, packages):
            run(sys.executable, *PIP, "--no-compile", "--no-warn-conflicts", *options, *packages)


def windows() -> Platform:
    wine = need("wine", "install the packages wine and wine64")
    python, site = HOME / "windows/python", HOME / "windows/site"
    if not (python / "python.exe").is_file():
        mamba = need("micromamba", f"install it, or put a Windows Python 3.11 in {python}")
        options = ["--quiet", "--yes", "--platform", "win-64", "--channel", "conda-forge"]
        run(mamba, "create", *options, "--prefix", python, "python=3.11")
    # pip reads markers as on Linux, so it would miss the last two, which only Windows needs.
    install_wheels(
        site,
        [*PACKAGES, "ipykernel", "mpmath", "pandas", "colorama", "tzdata"],
        "3.11",
        "win_amd64",
    )
    (python / "Lib/site-packages/wheels.pth").write_text("../../../site", encoding="ascii")
    environment = {
        "WINEPREFIX": str(HOME / "windows/wine"),
        "WINEDEBUG": "-all",
        # No offer to download Mono or Gecko; and Microsoft's C library in place of Wine's.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",
        "WINEPATH": f"Z:{python / 'Library/bin'}",
        "PYTHONPATH": f"Z:{ROOT}",
    }
    return Platform([wine, python / "python.exe"], environment, NUMERICS + SYSTEM)


def colab() -> Platform:
    folder = HOME / "colab"
    python, packages = folder / "bin/python", [*PACKAGES, *COLAB_PINS]
    if is_stale(folder, packages):
        with filling(folder, packages):
            run(sys.executable, "-m", "venv", folder)
            run(python, *PIP, *packages)  # Fails if one of our bounds would make Colab upgrade.
    tests = ["tests/magics/test_old_jupyter.py"]
    return Platform([python], {"PYTHONPATH": str(ROOT)}, tests)


def aarch64() -> Platform:
    qemu = need("qemu-aarch64-static", "install the package qemu-user-static")
    root, site = HOME / "aarch64/root", HOME / "aarch64/site"
    if is_stale(root, debs := ["python3", "libstdc++6"]):
        with filling(root, debs):
            unpack_debs(root, "arm64", debs)
    python = (root / "usr/bin/python3").resolve()
    tags = [f"manylinux_2_{minor}_aarch64" for minor in range(17, 35)] + ["manylinux2014_aarch64"]
    install_wheels(site, PACKAGES, python.name.removeprefix("python"), *tags)
    command = [qemu, "-cpu", "neoverse-n1", "-L", root, python]
    return Platform(command, {"PYTHONPATH": f"{ROOT}:{site}"}, NUMERICS)


def unpack_debs(root: Path, architecture: str, packages: list[str]) -> None:
    """Unpack packages and all that they need, with a private apt that leaves the system's alone."""
    state = root / "apt"
    for folder in ("lists/partial", "archives/partial"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
    }
    apt = [need("apt-get", "this needs Debian"), "-qq"]
    apt += [f"--option={name}={value}" for name, value in settings.items()]
    run(*apt, "update")
    run(*apt, "install", "--download-only", "--no-install-recommends", *packages)
    for package in sorted(state.glob("archives/*.deb")):
        run("dpkg-deb", "--extract", package, root)
    shutil.rmtree(state)


def old_x86() -> Platform:
    qemu = need("qemu-x86_64-static", "install the package qemu-user-static")
    return Platform([qemu, "-cpu", "Nehalem", sys.executable], {}, NUMERICS)


def oldest() -> Platform:
    """Python 3.11, with each package that users may install at its lower bound."""
    pins = [re.sub(r">=([\d.]+).*", r"==\1", package) for package in USERS_PACKAGES]
    return with_python("oldest", "python=3.11", pins)


def newest() -> Platform:
    return with_python("newest", "python=3.15", USERS_PACKAGES)


def with_python(name: str, version: str, packages: list[str]) -> Platform:
    folder, packages = HOME / name, [*packages, *TEST_TOOLS]
    python = folder / "env/bin/python"
    if is_stale(folder, [version, *packages]):
        mamba = need("micromamba", "install it")
        with filling(folder, [version, *packages]):
            options = ["--quiet", "--yes", "--channel", "conda-forge"]
            run(mamba, "create", *options, "--prefix", folder / "env", version, "pip")
            run(python, *PIP, *packages)
            run(python, *PIP, "--no-deps", "--editable", ROOT)  # For the command.
    return Platform([python], {"PYTHONPATH": str(ROOT), "CI": ""}, WITHOUT_A_BROWSER)


PLATFORMS = {
    "windows": windows,
    "colab": colab,
    "aarch64": aarch64,
    "old-x86": old_x86,
    "oldest": oldest,
    "newest": newest,
}


def passes(name: str, tests: list[str]) -> bool:
    print(f"== {name}", flush=True)
    platform = PLATFORMS[name]()
    command = [*platform.python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", ""]
    environment = os.environ | platform.environment
    environment.pop("DIFFSL_LAB_CACHE", None)  # The tests then make an empty one.
    # Python under Wine cannot start unless its standard streams are pipes or a terminal.
    with subprocess.Popen(
        [*command, *(tests or platform.tests)],
        cwd=ROOT,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as child:
        child.stdin.close()
        while output := child.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return child.returncode == 0


def main() -> None:
    words = [*sys.argv[1:], "--"]
    cut = words.index("--")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", choices=PLATFORMS)
    names = parser.parse_args(words[:cut]).names
    if failed := [name for name in names if not passes(name, words[cut + 1 : -1])]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
