"""An IPython shell that behaves as a notebook's kernel, with no front end."""

import json
from contextlib import contextmanager
from itertools import count

import ipywidgets  # noqa: F401  If first imported in a shell, version 7 needs a real kernel.
import numpy as np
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


def press_control_c(*_):
    """Stands in for whatever a long solve calls with its progress."""
    raise KeyboardInterrupt


def ask(workbench, view, changes=None, **args):
    """Send a request as the front end does. Return the reply, whose `size` is that on the wire."""
    sent = []
    workbench.send = lambda *message: sent.append(message)
    workbench._handle_custom_msg({"id": 1, "view": view, "args": args, "changes": changes}, [])
    reply, buffers = sent[-1]

    def restore(value):
        if "$buffer" not in value:
            return value
        return np.frombuffer(buffers[value["$buffer"]], value["type"]).reshape(value["shape"])

    text = json.dumps(reply.get("content", reply), allow_nan=False)
    return json.loads(text, object_hook=restore) | {"size": len(text) + sum(map(len, buffers))}
