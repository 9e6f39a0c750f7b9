"""The size and speed of Robertson's saved page. Run as `python -m benchmarks.saved_page`."""

import tempfile
import timeit
from pathlib import Path
from statistics import median

import diffsl_lab as dl
from benchmarks import browser, problems

# From the slider's input event until the new curve is in the page and laid out.
_MOVE_SLIDER = """async (root, moves) => {
  const [track, plots] = [".dsl-track", ".dsl-plots"].map((each) => root.querySelector(each));
  const times = [];
  for (let move = 1; move <= moves; move++) {
    const redrawn = new Promise((done) => {
      const watcher = new MutationObserver(() => done(watcher.disconnect()));
      watcher.observe(plots, { childList: true });
    });
    const started = performance.now();
    track.value = move % 2 ? move : -move;
    track.dispatchEvent(new Event("input"));
    await redrawn;
    plots.getBoundingClientRect();
    times.push(performance.now() - started);
    await new Promise((done) => setTimeout(done, 30));
  }
  return times;
}"""
# The page's clock ticks in tenths of a millisecond, so solves are timed in batches.
_SOLVE = """(batches) => Array.from({ length: batches }, () => {
  const started = performance.now();
  for (let count = 0; count < 20; count++) session.solve(session.values);
  return (performance.now() - started) / 20;
})"""
_END, _MOVES, _BATCHES = 1e5, 100, 100


def main():
    model = dl.compile(problems.load("robertson").source)
    native = 1e3 * min(timeit.repeat(lambda: model.solve(_END), number=20, repeat=_BATCHES)) / 20
    with tempfile.TemporaryDirectory() as folder, browser.new_page() as page:
        model.explore(_END).save(path := Path(folder, "robertson.html"))
        with page.expect_worker() as started:
            page.goto(path.as_uri())
        moves = page.locator(".dsl-workbench[aria-busy=false]").evaluate(_MOVE_SLIDER, _MOVES)
        solve = min(started.value.evaluate(_SOLVE, _BATCHES))
        print(f"size    {path.stat().st_size / 1e3:.0f} kB")
    print(f"redraw  {median(moves):.1f} ms (median of {_MOVES} moves; least {min(moves):.1f})")
    print(
        f"solve   {solve:.3f} ms, {solve / native:.1f} times the {native:.3f} ms of `Model.solve`"
    )


if __name__ == "__main__":
    main()
