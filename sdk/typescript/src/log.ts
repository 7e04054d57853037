import { inspect } from "node:util";
import type { Channel } from "./channel.js";
import { LogLevel as WireLevel } from "./gen/wire_pb.js";
import { encode } from "./json.js";

const LEVELS = {
  debug: WireLevel.DEBUG,
  info: WireLevel.INFO,
  notice: WireLevel.NOTICE,
  warning: WireLevel.WARNING,
  error: WireLevel.ERROR,
  critical: WireLevel.CRITICAL,
  alert: WireLevel.ALERT,
  emergency: WireLevel.EMERGENCY,
};

const MAX_LOGGER_LENGTH = 128;

export type LogLevel = keyof typeof LEVELS;

/** Logs to the host, or without a channel to stderr. No data fails a call. */
export function log(
  channel: Channel | undefined,
  call: bigint,
  level: LogLevel,
  data: unknown,
  logger: string,
): void {
  if (!Object.hasOwn(LEVELS, level)) {
    throw new TypeError(`a log level is one of ${Object.keys(LEVELS).join(", ")}; not ${inspect(level)}`);
  }
  if (!channel) {
    console.error("%s:", logger ? `${level}: ${logger}` : level, data);
    return;
  }
  const room = channel.room - 3 * MAX_LOGGER_LENGTH;
  const value = { level: LEVELS[level], logger: logger.slice(0, MAX_LOGGER_LENGTH), data: fit(data, room) };
  channel.report(call, { case: "log", value });
}

function fit(data: unknown, room: number): Buffer {
  let json: Buffer;
  try {
    // An error's JSON is `{}`.
    json = encode(data instanceof Error ? String(data) : data);
  } catch {
    json = encode(inspect(data));
  }
  if (json.length <= room) return json;
  const text = typeof data === "string" ? data : json.toString();
  // A character takes up to six bytes in JSON.
  return encode(`${text.slice(0, room / 8)}... (${json.length} bytes in all)`);
}
