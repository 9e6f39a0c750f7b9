// A saved page: the workbench, answered by a worker and by what was recorded when it was saved.

import { unpack } from "../frontend/channel.js";
import { mount } from "../frontend/workbench.js";
import { keepInAddress } from "./address.js";

const NOT_SAVED = "This part of the model was too much to save with the page.";

/** `__init__.py` writes it: the length of some JSON, the JSON, and then its arrays. */
async function load(text) {
  const zipped = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([zipped]).stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let at = 4;
  const next = (length) => bytes.subarray(at, (at += length));
  const json = next(new DataView(bytes.buffer).getUint32(0, true));
  const { content, lengths } = JSON.parse(new TextDecoder().decode(json));
  return unpack(content, lengths.map(next));
}

/** Return the recorded reply whose arguments are these, or that will do for them. */
function replay(replies, view, args) {
  if (view === "layouts") {
    const [[, all]] = replies;
    if (!args.search) return all;
    const matches = ({ name }) => name.toLowerCase().includes(args.search.toLowerCase());
    const rows = [...all.rows, ...all.labels].filter(matches);
    return { rows, found: rows.length };
  }
  const suits = ([given, reply]) =>
    view === "source"
      ? reply.start <= args.offset && (args.offset < reply.end || reply.end === reply.length)
      : Object.keys(given).every((name) => given[name] === args[name]);
  return structuredClone(replies.find(suits)?.[1]);
}

function connect({ live, recorded, worker: script }) {
  const worker = new Worker(URL.createObjectURL(new Blob([script], { type: "text/javascript" })));
  let receive = null;
  worker.postMessage(live);
  const remember = keepInAddress(live, (changes) => {
    worker.postMessage({ changes });
    receive?.({ changed: true });
  });
  return {
    send({ id, view, args, changes }) {
      if (changes) remember(changes);
      if (!(view in recorded)) return worker.postMessage({ id, view, args, changes });
      if (changes) worker.postMessage({ changes });
      const content = replay(recorded[view], view, args);
      queueMicrotask(() => receive(content ? { id, content } : { id, error: NOT_SAVED }));
    },
    listen(listener, lose) {
      receive = listener;
      worker.onmessage = ({ data }) => receive(data);
      worker.onerror = lose;
      return () => worker.terminate();
    },
  };
}

/** In a frame, as in a notebook, take the colours of the page outside and the height needed. */
function suitHost() {
  const root = document.documentElement;
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const outside = window.frameElement?.ownerDocument.body;
  const follow = () => {
    const isDark = outside ? outside.dataset.jpThemeLight === "false" : dark.matches;
    root.setAttribute("theme", isDark ? "dark" : "light");
  };
  follow();
  dark.onchange = follow;
  if (!outside) return;
  root.classList.add("framed");
  new MutationObserver(follow).observe(outside, { attributeFilter: ["data-jp-theme-light"] });
  new ResizeObserver(() => (frameElement.style.height = `${root.offsetHeight}px`)).observe(root);
}

suitHost();
load(document.querySelector("#saved").textContent).then((saved) => {
  const host = document.querySelector("main");
  host.replaceChildren();
  mount(host, { content: saved.opening, buffers: [] }, connect(saved));
});
