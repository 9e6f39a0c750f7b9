"""How long an edit and a slider take to show. Run as `python -m benchmarks.workbench`."""

import os
import sys
import tempfile
from importlib.util import find_spec
from statistics import median, quantiles

from benchmarks import browser, problems

# From the slider's input event to the end of the first frame painted with the new curve.
_MOVE_SLIDER = """async (root, moves) => {
  const [track, plots] = [".dsl-track", ".dsl-plots"].map((each) => root.querySelector(each));
  const curve = () => plots.querySelector(".dsl-curve").getAttribute("d");
  const times = [];
  for (let move = 1; move <= moves; move++) {
    const before = curve();
    const redrawn = new Promise((done) => {
      const watcher = new MutationObserver(() => curve() !== before && done(watcher.disconnect()));
      watcher.observe(plots, { childList: true });
    });
    const started = performance.now();
    track.value = move % 2 ? move : -move;
    track.dispatchEvent(new Event("input"));
    await redrawn;
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    times.push(performance.now() - started);
    await new Promise((done) => setTimeout(done, 30 + 17 * Math.random()));
  }
  return times;
}"""
# From running the cell to the end of the first frame that has its curve.
_RUN_CELL = """async (source) => {
  const notebook = jupyterapp.shell.currentWidget.content;
  const workbench = () => notebook.activeCell.node.querySelector(".dsl-workbench:has(.dsl-curve)");
  const old = workbench();
  notebook.activeCell.model.sharedModel.setSource(source);
  const started = performance.now();
  const ran = jupyterapp.commands.execute("notebook:run-cell");
  while (!workbench() || workbench() === old) await new Promise(requestAnimationFrame);
  await new Promise((done) => setTimeout(done));
  const taken = performance.now() - started;
  await ran;
  return taken;
}"""
_MOVES = 100
_FACTORS = ("cos", "exp", "cosh", "1 + sin", "1 + tan", "1 + erf", "1 + tanh")


def in_jupyterlab():
    """Return the milliseconds of each slider move, and of each edited run, on Robertson."""
    cell = f"%%diffsl --time 1e5\n{problems.load('robertson').source}"
    edits = [cell.replace("k2 * b * b,\n}", f"k2 * b * b * ({f}(0 * t)),\n}}") for f in _FACTORS]
    assert cell not in edits
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DIFFSL_LAB_CACHE"] = os.path.join(folder, "cache")
        with browser.jupyterlab(folder) as lab:
            lab.open(["%load_ext diffsl_lab", cell])
            lab.run(0)
            moves = lab.run(1).locator(".dsl-workbench").evaluate(_MOVE_SLIDER, _MOVES)
            return moves, [lab.page.evaluate(_RUN_CELL, edit) for edit in edits]


def main():
    if not (browser.find_chromium() and find_spec("playwright")):
        sys.exit("this needs Chromium and the `dev` extra")
    moves, runs = in_jupyterlab()
    usual, slow = median(moves), quantiles(moves, n=20)[-1]
    print(f"Robertson, slider to new picture: median {usual:.0f} ms, 95% under {slow:.0f} ms")
    print(f"Robertson, edited cell to new picture: median {median(runs):.0f} ms")


if __name__ == "__main__":
    main()
