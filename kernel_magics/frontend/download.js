// Buttons that download a file.

import { button, h } from "./dom.js";

const KEPT_FOR = 60_000; // Milliseconds: the browser may first ask where to put it.

/** The `view` answers with the file's `text`. */
export function downloader(channel, view, label, name, title) {
  const download = channel.latest(async () => {
    const href = URL.createObjectURL(new Blob([(await channel.ask(view)).text]));
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEPT_FOR);
  });
  return button(label, () => download(), { title });
}
