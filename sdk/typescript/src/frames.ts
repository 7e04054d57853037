import { create, fromBinary, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import { type HostFrame, HostFrameSchema, ToolFrameSchema } from "./gen/wire_pb.js";
import { decodeRequest, SKIP_UNKNOWN, view } from "./request.js";

export type Body = NonNullable<MessageInitShape<typeof ToolFrameSchema>["body"]>;

const PREFIX = 4;
const CALL_TAG = 0x08;
const RESULT_TAG = 0x1a;

export function encodeFrame(call: bigint, body: Body): Buffer {
  const message = toBinary(ToolFrameSchema, create(ToolFrameSchema, { call, body }));
  const frame = Buffer.allocUnsafe(PREFIX + message.length);
  frame.writeUInt32BE(message.length);
  frame.set(message, PREFIX);
  return frame;
}

/** The frame that ends nearly every call, written in place: `encodeFrame` would copy the JSON three times. */
export function encodeResult(call: bigint, json: string, size: number): Buffer {
  const head = [CALL_TAG];
  let rest = call;
  for (; rest > 0x7fn; rest >>= 7n) head.push(Number(rest & 0x7fn) | 0x80);
  head.push(Number(rest), RESULT_TAG);
  let length = size;
  for (; length > 0x7f; length >>>= 7) head.push((length & 0x7f) | 0x80);
  head.push(length);

  const frame = Buffer.allocUnsafe(PREFIX + head.length + size);
  frame.writeUInt32BE(head.length + size);
  frame.set(head, PREFIX);
  frame.write(json, PREFIX + head.length);
  return frame;
}

/** Cuts what is read from the socket into frames. */
export class FrameReader {
  #pieces: Buffer[] = [];
  #held = 0;
  /** Pieces are joined only once there are this many bytes, so that a long frame is copied once. */
  #needed = PREFIX;

  /** Throws on a frame that is garbled or longer than `limit`. */
  read(piece: Buffer, limit: number, receive: (frame: HostFrame) => void): void {
    this.#pieces.push(piece);
    this.#held += piece.length;
    if (this.#held < this.#needed) return;

    const data = this.#pieces.length === 1 ? piece : Buffer.concat(this.#pieces, this.#held);
    let at = 0;
    for (;;) {
      const length = data.length - at < PREFIX ? 0 : data.readUInt32BE(at);
      if (length > limit) throw new RangeError(`a frame of ${length} bytes is over the limit of ${limit}`);
      this.#needed = PREFIX + length;
      if (data.length - at < this.#needed) break;
      const start = at + PREFIX;
      at += this.#needed;
      receive(
        decodeRequest(data, start, at) ?? fromBinary(HostFrameSchema, view(data, start, at), SKIP_UNKNOWN),
      );
    }
    this.#held = data.length - at;
    this.#pieces = this.#held === 0 ? [] : [data.subarray(at)];
  }
}
