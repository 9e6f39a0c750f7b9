"""`%%diffsl` and `%diffsl_load`."""

from __future__ import annotations

import sys
import warnings
from argparse import Namespace
from pathlib import Path
from textwrap import dedent
from typing import Any

import traitlets
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand
from IPython.display import display

import diffsl_lab as dl
from diffsl_lab import inspection
from kernel_magics import failures, notebook
from kernel_magics.options import parse_line, parser
from kernel_magics.session import Session
from kernel_magics.static import StaticView


@magics_class
class DiffSL(Magics):
    """The magics. `%config DiffSL` lists the defaults that can be changed."""

    shell: InteractiveShell

    time = traitlets.Float(None, allow_none=True, help="The end time; None chooses one.").tag(
        config=True
    )
    rtol = traitlets.Float(None, allow_none=True, help="The relative tolerance.").tag(config=True)
    atol = traitlets.Float(None, allow_none=True, help="The absolute tolerance.").tag(config=True)
    method = traitlets.CaselessStrEnum(
        inspection.METHODS, inspection.DEFAULTS.method, help="The method."
    ).tag(config=True)
    threads = traitlets.Int(None, allow_none=True, help="The most threads.").tag(config=True)
    show = traitlets.Enum(
        ("widget", "static", "standalone", "quiet"), "widget", help="What a cell shows."
    ).tag(config=True)

    @no_var_expand
    @cell_magic
    def diffsl(self, line: str, cell: str) -> None:
        """Compile the cell as a DiffSL model, bind it to NAME, solve it and show the workbench.

            %%diffsl decay --time 5
            in { k = 0.8 }
            u { x = 1 }
            F { -k * x }

        Then `decay.solve(5)` works from Python, and `decay_workbench.params` holds what the
        sliders say. `{{n}}` in the cell reads the variable `n`, and each X below is a number or a
        variable. `%config DiffSL` lists the defaults.
        """
        given = self._options(line, takes_file=False)
        # Blank lines in place of the magic's own keep every line number that of the cell.
        self._run("\n" * notebook.lines_before_body(self.shell) + cell, "<cell>", given)

    @no_var_expand
    @line_magic
    def diffsl_load(self, line: str) -> None:
        """Do for a DiffSL or SBML file what `%%diffsl` does for a cell.

        %diffsl_load battery.ds cell --time 3600 --set current=0.68
        """
        given = self._options(line, takes_file=True)
        try:
            text, filename = inspection.read_model(Path(given.file).expanduser())
        except (OSError, TypeError) as error:
            reason = getattr(error, "strerror", None) or "it is not a path"
            raise UsageError(f"cannot read {str(given.file)!r}: {reason}") from None
        except dl.CompileError as error:
            raise failures.CompileError(error.diagnostics) from None
        except (ImportError, ValueError) as error:
            raise UsageError(str(error)) from None
        self._run(text, filename, given)

    def _options(self, line: str, takes_file: bool) -> Namespace:
        given = parse_line(line, self.shell.user_ns, takes_file)
        for name in ("time", "rtol", "atol", "method", "threads", "show"):
            if getattr(given, name) is None:
                setattr(given, name, getattr(self, name))
        return given

    @failures.quiet_interrupts()
    def _run(self, text: str, filename: str, given: Namespace) -> None:
        namespace = self.shell.user_ns
        bound = namespace.get(given.name)
        previous = bound if isinstance(bound, dl.Model) else None
        if given.extend and previous is None:
            raise UsageError(f"there is no model `{given.name}` to extend: run its first cell")
        options = inspection.flags.given_options(given)
        try:
            base = previous if given.extend else None
            cell = inspection.compile_cell(
                text, filename, namespace, base=base, threads=given.threads
            )
            session = Session(cell.model, given.time, given.set, options, given.name, previous)
        except dl.CompileError as error:
            raise failures.CompileError(error.diagnostics) from None
        except (TypeError, ValueError) as error:
            raise UsageError(str(error)) from None
        for found in cell.warnings:
            message = str(found).removeprefix("warning: ")
            warnings.warn_explicit(message, dl.ModelWarning, "<cell>", found.line)
        namespace[given.name] = cell.model
        first_added = cell.defines[:1] if given.extend else ()
        self._show(session, given, (given.name, *first_added))

    def _show(self, session: Session, given: Namespace, likeness: tuple[str, ...]) -> None:
        """Show the model. `likeness` tells cells apart where the front end gives them no ids."""
        notebook.close_earlier(self.shell, likeness)
        variable = f"{given.name}_workbench"
        if isinstance(getattr(self.shell.user_ns.get(variable), "model", None), dl.Model):
            del self.shell.user_ns[variable]
        if given.show == "quiet":
            return
        session.start()
        shown: Any = StaticView(session, pictures=notebook.shows_pictures(self.shell))
        if given.show == "widget" and notebook.runs_widgets(self.shell):
            from kernel_magics.widget import Workbench

            shown = self.shell.user_ns[variable] = Workbench(session, variable)
            notebook.keep(self.shell, shown, likeness)
        elif given.show == "standalone" and not session.missing:
            shown = shown._repr_mimebundle_() | _standalone(session)
        display(shown, raw=isinstance(shown, dict))  # type: ignore[no-untyped-call]
        if session.is_cut_short:
            raise KeyboardInterrupt


def _standalone(session: Session) -> dict[str, str]:
    from kernel_magics.page import framed

    try:
        return {"text/html": framed(session)}
    except ValueError as error:
        print(f"Only a picture is shown, as {error}.", file=sys.stderr)
        return {}


def _list_options_in_help(magic: Any, takes_file: bool) -> None:
    summary, _, details = (magic.__doc__ or "").partition("\n")
    magic.__doc__ = f"{summary}\n{dedent(details)}\n{parser(takes_file).format_help()}"


_list_options_in_help(DiffSL.diffsl, takes_file=False)
_list_options_in_help(DiffSL.diffsl_load, takes_file=True)
