// Requests to whatever answers them: the kernel, through a `wire` of two functions.
//
//   wire.send({ id, view, args, changes })   throws if there is nobody to send to
//   wire.listen(receive, lose)               returns a function that stops listening
//
// `receive(message, buffers)` takes { id, content } or { id, error }, once for each request, and
// { progress } or { changed } at any time. `lose()` says that no more will come.

const ARRAYS = { float64: Float64Array, float32: Float32Array, uint8: Uint8Array };

/** Put the arrays back. A matrix becomes a list of its rows. */
export function unpack(value, buffers) {
  if (Array.isArray(value)) return value.map((each) => unpack(each, buffers));
  if (value === null || typeof value !== "object" || ArrayBuffer.isView(value)) return value;
  if (!("$buffer" in value)) {
    return Object.fromEntries(Object.entries(value).map(([k, each]) => [k, unpack(each, buffers)]));
  }
  const view = buffers[value.$buffer];
  const start = view.byteOffset ?? 0;
  const flat = new ARRAYS[value.type]((view.buffer ?? view).slice(start, start + view.byteLength));
  const [rows, width] = value.shape;
  if (width === undefined) return flat;
  return Array.from({ length: rows }, (_, row) => flat.subarray(row * width, (row + 1) * width));
}

class Lost extends Error {}

export class Channel extends EventTarget {
  #wire;
  #waiting = new Map();
  #changes = null;
  #prefix = Math.random().toString(36).slice(2);
  #count = 0;
  isLost = false;

  constructor(wire) {
    super();
    this.#wire = wire;
    this.close = wire.listen(this.#receive, this.#lose);
  }

  /** Changes to the settings gather here, and go with the next request. */
  change({ inputs, ...rest }) {
    const earlier = rest.reset ? null : this.#changes?.inputs;
    this.#changes = { ...this.#changes, ...rest, inputs: { ...earlier, ...inputs } };
  }

  ask(view, args = {}) {
    const id = `${this.#prefix}${this.#count++}`;
    const changes = this.#changes;
    this.#changes = null;
    return new Promise((resolve, reject) => {
      this.#waiting.set(id, { resolve, reject });
      if (this.isLost) return this.#lose();
      this.#announce("busy", true);
      try {
        this.#wire.send({ id, view, args, changes });
      } catch {
        this.#lose();
      }
    });
  }

  /**
   * Return a function that runs `task`. Calls made while it runs become one more run, with the
   * last arguments: so a dragged slider never queues up stale solves.
   */
  latest(task) {
    let [running, next] = [false, null];
    return async (...args) => {
      next = args;
      if (running) return;
      for (running = true; next;) {
        const now = next;
        next = null;
        await task(...now).then(
          () => this.#announce("problem", ""),
          (error) => this.#announce("problem", error instanceof Lost ? "" : error.message),
        );
      }
      running = false;
    };
  }

  #announce(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  #lose = () => {
    this.isLost = true;
    for (const { reject } of this.#waiting.values()) reject(new Lost());
    this.#waiting.clear();
    this.#announce("busy", false);
    this.#announce("lost");
  };

  #receive = (message, buffers) => {
    if ("progress" in message) return this.#announce("progress", message.progress);
    if (message.changed) return this.#announce("changed");
    const request = this.#waiting.get(message.id);
    if (!request) return;
    this.#waiting.delete(message.id);
    this.#announce("busy", this.#waiting.size > 0);
    if ("error" in message) request.reject(new Error(message.error));
    else request.resolve(unpack(message.content, buffers));
  };
}
