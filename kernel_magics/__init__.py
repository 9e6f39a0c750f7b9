"""The notebook's side of diffsl-lab: the `%%diffsl` magic and the workbench widget."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from diffsl_lab import Model
    from kernel_magics.widget import Workbench

__all__ = ["explore", "load_ipython_extension"]


def load_ipython_extension(shell: Any) -> None:
    from IPython.core import completer

    from kernel_magics.magics import DiffSL

    shell.register_magics(DiffSL(shell))
    if hasattr(completer, "context_matcher"):  # Colab's IPython, 7.34, has none.
        from kernel_magics import completion

        completion.install(shell)


def explore(model: Model, t: Any = None, params: Any = None, **options: Any) -> Workbench:
    """Return a workbench for `model`. The arguments are those of `Model.solve`."""
    from IPython.core.getipython import get_ipython
    from IPython.display import display

    from kernel_magics import failures, notebook
    from kernel_magics.session import Session
    from kernel_magics.widget import Workbench

    session, shell = Session(model, t, params, options), get_ipython()
    with failures.quiet_interrupts():
        session.start()
    notebook.close_earlier(shell)
    notebook.keep(shell, widget := Workbench(session))
    if session.is_cut_short:
        display(widget)  # type: ignore[no-untyped-call]
        raise failures.Interrupted
    return widget
