"""The `diffsl-lab` command."""

from __future__ import annotations

import argparse
import errno
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from diffsl_lab import arguments
from diffsl_lab.errors import CompileError, SolveError
from diffsl_lab.importing import as_diffsl
from diffsl_lab.lessons import copy_lessons
from diffsl_lab.model import Model, compile, load
from diffsl_lab.phrases import counted
from diffsl_lab.request import flags
from diffsl_lab.solution import Solution
from diffsl_lab.syntax.files import decode
from diffsl_lab.tables.writing import write_header, write_rows
from diffsl_lab.version import __version__

_INTERRUPTED = 130
_BROKEN_PIPE = 141
_TARGET_HELP = "aarch64, riscv64, wasm32, nvptx64, x86_64 or a triple (default: this machine)"

_Run = Callable[[argparse.Namespace], None]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    _write_utf8()
    options = _parser().parse_args(flags.attach_negatives(sys.argv[1:] if argv is None else argv))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _say("interrupted")
        return _INTERRUPTED
    except (ValueError, LookupError, OSError, RuntimeError, MemoryError, ImportError) as error:
        if _is_broken_pipe(error):  # Python would meet it again, when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _BROKEN_PIPE
        _say(_describe(error))
        return 1
    return 0


def _write_utf8() -> None:
    """On Windows, a file or a pipe would get a code page that lacks most of the world's letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and "PYTHONIOENCODING" not in os.environ:
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def _is_broken_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


def _describe(error: Exception) -> str:
    if isinstance(error, CompileError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"error: {error.filename}: {error.strerror}"
    if isinstance(error, KeyError):
        return f"error: {error.args[0]}"
    return f"error: {str(error) or type(error).__name__}"


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="diffsl-lab", description="Check, solve and export DiffSL models."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: _Run, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(run=run)
        return added

    _add_solve_arguments(_add_model(command("solve", _solve, "solve a model and print CSV")))
    _add_model(command("check", _check, "report a model's errors and warnings"))
    ir = _add_model(command("ir", _ir, "print the code that computes a tensor"))
    ir.add_argument("name", nargs="?", default="F", help="a tensor, solver or sweep (default: F)")
    ir.add_argument("--stage", choices=["loops", "llvm", "optimized", "asm"], default="llvm")
    ir.add_argument("--derivative", choices=["jvp", "vjp", "jacobian"])
    ir.add_argument("--target", help=_TARGET_HELP)
    export = _add_model(command("export", _export, "write code that stands alone, and a C header"))
    export.add_argument("file", help="its ending chooses the form: .o, .s, .ptx, .ll or .bc")
    export.add_argument("--target", help=_TARGET_HELP)
    export.add_argument("--no-solver", action="store_true", help="only the model's functions")
    flags.add_flags(export, float)
    page = _add_model(command("page", _page, "write an HTML file with sliders, which works alone"))
    page.add_argument("file", type=Path, help="such as model.html")
    page.add_argument("--time", type=_numbers, metavar="T", help="the end time (default: chosen)")
    _add_set(page)
    flags.add_flags(page, float)
    lessons = command("lessons", _lessons, "copy the lessons to a folder, overwriting nothing")
    lessons.add_argument("folder", type=Path, metavar="DIR", help="made if it does not exist")
    return parser


def _add_model(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument("model", help="a DiffSL or SBML file, or - for standard input")
    parser.add_argument(
        "--data",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="fill a {{placeholder}} with a number, or numbers with commas between",
    )
    return parser


def _add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="set an input; a vector takes one number, or all with commas between",
    )


def _add_solve_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--time", type=_numbers, required=True, metavar="T", help="the final time, or times: 1,2,5")
    add("--points", type=int, metavar="N", help="print N even times, not the solver's own steps")
    _add_set(parser)
    add("--sens", action="store_true", help="add the derivative of each output by each input")
    add("--plot", metavar="FILE", help="save a picture, such as out.png, out.svg or out.pdf")
    add(
        "--columns",
        type=_names,
        metavar="NAMES",
        help="print these outputs, states or tensors, with commas between, in place of the outputs",
    )
    flags.add_flags(parser, float)


def _names(text: str) -> list[str]:
    return [name.strip() for name in re.split(r",(?![^\[]*\])", text)]


def _numbers(text: str) -> float | list[float]:
    try:
        values = [float(part) for part in text.replace("−", "-").split(",")]
    except ValueError:
        message = f"{text!r} is not a number, nor numbers with commas between"
        raise argparse.ArgumentTypeError(message) from None
    return values[0] if len(values) == 1 else values


def _assignment(text: str) -> tuple[str, float | list[float]]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name.strip(), _numbers(value)


def _load(options: argparse.Namespace) -> Model:
    data = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in options.data
    }
    if options.model == "-":
        text, _ = as_diffsl(decode(sys.stdin.buffer.read()), "<stdin>")
        return compile(text, data=data)
    return load(options.model, data=data)


def _check(options: argparse.Namespace) -> None:
    core = _load(options)._core
    counts = {"state": core.states.count, "input": core.inputs.count, "output": core.outputs.count}
    print("ok:", ", ".join(counted(n, kind) for kind, n in counts.items()))


def _ir(options: argparse.Namespace) -> None:
    model = _load(options)
    print(model.ir(options.name, options.stage, options.target, derivative=options.derivative))


def _export(options: argparse.Namespace) -> None:
    given = flags.given_options(options)
    _load(options).export(options.file, options.target, solver=not options.no_solver, **given)


def _page(options: argparse.Namespace) -> None:
    from kernel_magics.page import page
    from kernel_magics.session import Session

    name = "model" if options.model == "-" else Path(options.model).stem
    given = flags.given_options(options)
    session = Session(_load(options), options.time, dict(options.set), given, name)
    options.file.write_text(page(session), encoding="utf-8")


def _lessons(options: argparse.Namespace) -> None:
    for path, is_new in copy_lessons(options.folder):
        print(f"wrote {path}" if is_new else f"kept {path}, which was already there")


def _solve(options: argparse.Namespace) -> None:
    model, times = _load(options), options.time
    if options.sens and not model.param_names:
        raise ValueError("--sens needs a model with inputs")
    if options.points is not None:
        if isinstance(times, list):
            raise ValueError("--points needs one final time, not a list of times")
        arguments.result_size(options.points, "ask for fewer points")
        times = np.linspace(
            options.t0 or 0.0, times, arguments.whole(options.points, "--points", 2)
        )
    if options.plot:
        _check_picture_path(Path(options.plot))
    for name in options.columns or ():
        model._core.check_name(name)
    given = flags.given_options(options)
    try:
        solution = model.solve(times, dict(options.set), sensitivities=options.sens, **given)
    except (SolveError, KeyboardInterrupt) as error:
        if partial := getattr(error, "solution", None):
            _deliver(partial, options.columns, options.plot)
        raise
    _deliver(solution, options.columns, options.plot)


def _check_picture_path(path: Path) -> None:
    """Refuse now what would otherwise fail after a long solve."""
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(
            f"cannot tell what to write to {path.name!r}: end it in .png, .svg or .pdf"
        )
    if not path.parent.is_dir():
        raise ValueError(f"cannot write the picture: there is no folder {str(path.parent)!r}")


def _deliver(solution: Solution, names: list[str] | None, picture: str | None) -> None:
    for note in solution.notes:
        _say(f"note: {note}")
    if solution._result.stopped:
        _say(f"note: stop[{solution.events[-1].index}] ends the solve at t = {solution.t[-1]:.9g}.")
    try:
        _print_csv(solution, names)
    finally:
        if picture:
            from matplotlib.figure import Figure

            solution.plot(names, ax=(figure := Figure()))
            figure.savefig(picture, dpi=150)


def _print_csv(solution: Solution, names: list[str] | None) -> None:
    outputs, values = solution._columns(names)
    headers = ["t", *outputs, *(f"d{y}/d{p}" for p in solution.sens_names for y in outputs)]
    blocks = [solution.t, values, *(solution._columns(names, p)[1] for p in solution.sens_names)]
    write_header(sys.stdout, headers)
    write_rows(sys.stdout, (row.tolist() for row in np.vstack(blocks).T))


if __name__ == "__main__":
    sys.exit(main())
