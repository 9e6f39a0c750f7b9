"""Every contestant runs in a process of its own: a peer may abort, or never return."""

import multiprocessing
import os


class Failed(Exception):
    """The call raised, took too long, or ended its process."""


class Worker:
    """Calls module-level functions in a child process, which starts afresh if it is lost."""

    def __init__(self, cache):
        self._cache = os.fspath(cache)
        self._process = None

    def call(self, function, *args, timeout=300):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self._cache), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((function, args))
            if not self._pipe.poll(timeout):
                self.close()
                raise Failed(f"over {timeout:.0f} s")
            succeeded, answer = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise Failed("the process died") from None
        if not succeeded:
            raise Failed(answer)
        return answer

    @property
    def is_running(self):
        return self._process is not None

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _serve(pipe, cache):
    os.environ["DIFFSL_LAB_CACHE"] = cache
    # The peers' native code writes pages of diagnostics when it fails.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    while True:
        function, args = pipe.recv()
        try:
            pipe.send((True, function(*args)))
        except BaseException as error:  # A Rust panic is not an Exception.
            pipe.send((False, f"{type(error).__name__}: {str(error).strip()[-150:]}"))
