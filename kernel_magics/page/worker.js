// Answers the views that need a solve, off the page's own thread. It is first sent what was saved.

import { dynamicsViews } from "./portrait.js";
import { Session, solveViews } from "./views.js";

let views;

onmessage = ({ data }) => {
  if (!views) {
    // It is global so that `benchmarks/saved_page.py` can time its solves.
    self.session = new Session(data, (progress) => postMessage({ progress }));
    views = { ...solveViews(session), ...dynamicsViews(session) };
    return;
  }
  const { id, view, args, changes } = data;
  try {
    if (changes) session.change(changes);
    if (view) postMessage({ id, content: views[view](args) });
  } catch (error) {
    postMessage({ id, error: error.message });
  }
};
