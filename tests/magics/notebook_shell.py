"""An IPython shell that behaves as a notebook's kernel, with no front end."""

from contextlib import contextmanager
from itertools import count

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

_EXECUTIONS = count()


@contextmanager
def notebook_shell():
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.kernel = object()
    try:
        shell.run_line_magic("load_ext", "diffsl_lab")
        yield shell
    finally:
        shell.restore_sys_module_state()
        InteractiveShell.clear_instance()


def run(shell, code, cell_id=None):
    """Run a cell, and return what it displayed and printed, with its `error` if it failed."""
    shell.parent_header = {
        "header": {"msg_id": next(_EXECUTIONS)},
        "metadata": {"cellId": cell_id},
        "content": {"code": code},
    }
    with capture_output() as captured:
        result = shell.run_cell(code)
    captured.error = result.error_before_exec or result.error_in_exec
    captured.bundle = captured.outputs[-1].data if captured.outputs else {}
    return captured
