// Answers the views that need a solve, off the page's own thread. Its first message is what was saved.

import { dynamicsViews } from "./portrait.js";
import { Session, solveViews } from "./views.js";

let views;

onmessage = ({ data }) => {
  if (!views) {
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
