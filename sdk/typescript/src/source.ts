import type { Call } from "./call.js";
import type { Chunks } from "./handler.js";

interface Source {
  next(): Promise<{ done?: boolean | undefined; value?: unknown }>;
  close(): unknown;
}

/** The same chunks, but a cancel closes their source even while it has nothing to give. */
export function cancellable(call: Call, chunks: Chunks): Chunks {
  // A generator cannot be closed before its next yield, which is when `for await` does it anyway.
  if (!(Symbol.asyncIterator in chunks) || Object(chunks)[Symbol.toStringTag] === "AsyncGenerator") {
    return chunks;
  }
  return untilCancelled(call, sourceOf(chunks));
}

async function* untilCancelled(call: Call, source: Source): AsyncGenerator<unknown> {
  // One listener serves all chunks. Promise.race would leave a reaction behind for each.
  let interrupt: ((reason: unknown) => void) | undefined;
  call.signal.addEventListener("abort", () => interrupt?.(call.signal.reason));
  let isDrained = false;
  try {
    while (!isDrained) {
      call.throwIfOver();
      const step = await new Promise<Awaited<ReturnType<Source["next"]>>>((resolve, reject) => {
        interrupt = reject;
        source.next().then(resolve, reject);
      });
      if (step.done) isDrained = true;
      else yield step.value;
    }
  } finally {
    if (!isDrained) await source.close();
  }
}

/** The iterators of Node and web streams put `return()` behind a waiting `next()`, so it cannot close them. */
function sourceOf(chunks: AsyncIterable<unknown> & { destroy?: unknown }): Source {
  if (chunks instanceof ReadableStream) {
    const reader = chunks.getReader();
    return { next: () => reader.read(), close: () => reader.cancel() };
  }
  const iterator = chunks[Symbol.asyncIterator]();
  return {
    next: () => Promise.resolve(iterator.next()),
    close: () => (typeof chunks.destroy === "function" ? void chunks.destroy() : iterator.return?.()),
  };
}
