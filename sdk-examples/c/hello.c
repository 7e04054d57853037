// A tool in C with no SDK: it speaks docs/protocol.md with libc alone.
//
//     cc -o /tmp/hello sdk-examples/c/hello.c
//     toolbay call /tmp/hello greet name=Ada
//
// Greeting never waits, so one loop answers each frame before it reads the next.
// A slow handler would need a thread of its own, or pings would go unanswered.

#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char GREET[] =
    "{\"name\":\"greet\",\"description\":\"Greet someone by name.\","
    "\"inputSchema\":{\"type\":\"object\",\"required\":[\"name\"],"
    "\"properties\":{\"name\":{\"type\":\"string\"}}}}";

// Field numbers, and the messages that they belong to.
enum {
    CALL = 1, HELLO = 2, REQUEST = 3, PING = 6,           // HostFrame
    RESULT = 3, FAULT = 4, PONG = 6,                      // ToolFrame, with CALL and HELLO
    LIMITS = 3, MAX_FRAME_BYTES = 1, INLINE_BYTES = 3,    // HostHello, Limits
    VERSION = 1, CATALOG = 4, TOOLS = 1, DEFINITION = 1,  // ToolHello, Catalog, Tool
    METHOD = 1, NAME = 2, ARGUMENTS = 3, STREAMED = 4,    // Request
    CODE = 1, MESSAGE = 2,                                // Fault
};
enum { CALL_TOOL = 0 };                                  // Method
enum { UNKNOWN_METHOD = -32601, BAD_REQUEST = -32602 };  // Fault codes

static FILE *from_host, *to_host;
static uint64_t max_frame_bytes = 65536, inline_bytes;  // Until the host's hello sets them.

static _Noreturn void die(const char *why) {
    fprintf(stderr, "hello: %s\n", why);
    exit(1);
}

// ---- Bytes ----

typedef struct { const uint8_t *at; size_t len; } Span;  // Borrowed.
typedef struct { uint8_t *at; size_t len; } Buffer;      // Owned.

static Span text(const char *string) { return (Span){(const uint8_t *)string, strlen(string)}; }

static bool equal(Span a, Span b) { return a.len == b.len && (!a.len || !memcmp(a.at, b.at, a.len)); }

// Cuts the first bytes off a span. All protobuf input passes this bounds check.
static Span take(Span *in, uint64_t len) {
    if (len > in->len) die("garbled frame: a field runs past its message");
    Span head = {in->at, len};
    *in = (Span){in->at + len, in->len - len};
    return head;
}

static void append(Buffer *out, Span more) {
    if (!more.len) return;
    if (!(out->at = realloc(out->at, out->len + more.len))) die("out of memory");
    memcpy(out->at + out->len, more.at, more.len);
    out->len += more.len;
}

// ---- Protobuf ----

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };

typedef struct { bool present; uint64_t value; Span bytes; } Field;

static uint64_t take_varint(Span *in) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte = *take(in, 1).at;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return value;
    }
    die("garbled frame: a varint is too long");
}

// Finds one field of a message, and skips the others. An absent field is zero or empty.
static Field get(Span message, unsigned number) {
    Field found = {0};
    while (message.len) {
        Field field = {.present = true};
        uint64_t tag = take_varint(&message);
        switch (tag & 7) {
        case VARINT: field.value = take_varint(&message); break;
        case BYTES: field.bytes = take(&message, take_varint(&message)); break;
        case FIXED64: take(&message, 8); break;
        case FIXED32: take(&message, 4); break;
        default: die("garbled frame: unknown wire type");
        }
        if (tag >> 3 == number) found = field;
    }
    return found;
}

static void append_varint(Buffer *out, uint64_t value) {
    do {
        uint8_t byte = (value & 0x7f) | (value > 0x7f ? 0x80 : 0);
        append(out, (Span){&byte, 1});
    } while (value >>= 7);
}

static void put_varint(Buffer *out, unsigned number, uint64_t value) {
    append_varint(out, number << 3 | VARINT);
    append_varint(out, value);
}

static void put_bytes(Buffer *out, unsigned number, Span bytes) {
    append_varint(out, number << 3 | BYTES);
    append_varint(out, bytes.len);
    append(out, bytes);
}

// Puts a buffer inside another, and frees it.
static void put_buffer(Buffer *out, unsigned number, Buffer inner) {
    put_bytes(out, number, (Span){inner.at, inner.len});
    free(inner.at);
}

// ---- JSON ----

// Whether the inside of a JSON string spells a word, whose letters may be written as \uXXXX.
static bool spells(Span string, const char *word) {
    for (char escape[7]; *word; word++) {
        snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)*word);
        if (string.len >= 1 && *string.at == *word) take(&string, 1);
        else if (string.len >= 6 && !strncasecmp((const char *)string.at, escape, 6)) take(&string, 6);
        else return false;
    }
    return string.len == 0;
}

// Finds a string among an object's own members. It stays escaped, fit to go into other JSON.
static Field get_string(Span json, const char *key) {
    Field found = {0};
    bool in_value = false, wanted = false;
    for (size_t i = 0, depth = 0; i < json.len; i++) {
        switch (json.at[i]) {
        case '{': case '[': depth++; break;
        case '}': case ']': depth--; break;
        case ':': case ',': in_value = json.at[i] == ':'; break;
        case '"': {
            size_t start = ++i;
            while (i < json.len && json.at[i] != '"') i += json.at[i] == '\\' ? 2 : 1;
            if (i >= json.len || depth != 1) break;
            Span string = {json.at + start, i - start};
            if (!in_value) wanted = spells(string, key);
            else if (wanted) found = (Field){.present = true, .bytes = string};
        }
        }
    }
    return found;
}

// ---- The protocol ----

// Sends a frame, and frees it.
static void send_frame(Buffer frame) {
    for (int shift = 24; shift >= 0; shift -= 8) fputc(frame.len >> shift & 0xff, to_host);
    if (fwrite(frame.at, 1, frame.len, to_host) < frame.len || fflush(to_host)) exit(0);
    free(frame.at);
}

// Reads a frame, which lasts until the next. Exits when the socket closes.
static Span receive_frame(void) {
    static uint8_t *frame;
    uint8_t prefix[4];
    size_t len = 0;
    if (fread(prefix, 1, 4, from_host) < 4) exit(0);
    for (int i = 0; i < 4; i++) len = len << 8 | prefix[i];
    if (len > max_frame_bytes) die("oversized frame");
    if (!(frame = realloc(frame, len ? len : 1))) die("out of memory");
    if (fread(frame, 1, len, from_host) < len) exit(0);
    return (Span){frame, len};
}

static void put_hello(Buffer *reply, Span host_hello) {
    Span limits = get(host_hello, LIMITS).bytes;
    max_frame_bytes = get(limits, MAX_FRAME_BYTES).value;
    inline_bytes = get(limits, INLINE_BYTES).value;

    Buffer tool = {0}, catalog = {0}, hello = {0};
    put_bytes(&tool, DEFINITION, text(GREET));
    put_buffer(&catalog, TOOLS, tool);
    put_varint(&hello, VERSION, 1);
    put_buffer(&hello, CATALOG, catalog);
    put_buffer(reply, HELLO, hello);
}

static void put_fault(Buffer *reply, int code, const char *message) {
    Buffer fault = {0};
    put_varint(&fault, CODE, -2 * code - 1);  // A negative sint32, zigzag-encoded.
    put_bytes(&fault, MESSAGE, text(message));
    put_buffer(reply, FAULT, fault);
}

static void greet(Buffer *reply, Span arguments) {
    Field name = get_string(arguments, "name");
    Span before = text("{\"content\":[{\"type\":\"text\",\"text\":\"Hello, "), after = text("!\"}]}");
    if (!name.present) {
        put_fault(reply, BAD_REQUEST, "`name` must be a string");
    } else if (before.len + name.bytes.len + after.len > inline_bytes) {
        put_fault(reply, BAD_REQUEST, "`name` is too long: this tool does not stream results");
    } else {
        Buffer result = {0};
        append(&result, before);
        append(&result, name.bytes);
        append(&result, after);
        put_buffer(reply, RESULT, result);
    }
}

// Every branch ends the call, with one result or one fault.
static void put_outcome(Buffer *reply, Span request) {
    if (get(request, METHOD).value != CALL_TOOL)
        put_fault(reply, UNKNOWN_METHOD, "unknown method: only tool calls are served");
    else if (!equal(get(request, NAME).bytes, text("greet")))
        put_fault(reply, BAD_REQUEST, "unknown tool: there is only `greet`");
    else if (get(request, STREAMED).value)
        put_fault(reply, BAD_REQUEST, "the arguments are too large: this tool does not take streams");
    else
        greet(reply, get(request, ARGUMENTS).bytes);
}

int main(int argc, char **argv) {
    if (!getenv("TOOLBAY_FD")) {
        fprintf(stderr, "This is a toolbay tool. Run it under the host:\n"
                        "    toolbay call %s greet name=Ada\n", argc ? argv[0] : "./hello");
        return 2;
    }
    // Move the socket off standard input, where a subprocess could steal frames.
    from_host = fdopen(fcntl(0, F_DUPFD_CLOEXEC, 3), "r");
    to_host = fdopen(fcntl(0, F_DUPFD_CLOEXEC, 3), "w");
    if (!from_host || !to_host || !freopen("/dev/null", "r", stdin)) die("no socket on standard input");

    for (;;) {
        Span frame = receive_frame();
        Field hello = get(frame, HELLO), ping = get(frame, PING), request = get(frame, REQUEST);
        Buffer reply = {0};
        if (hello.present) {
            put_hello(&reply, hello.bytes);
        } else if (ping.present) {
            put_varint(&reply, PONG, ping.value);
        } else if (request.present) {
            put_varint(&reply, CALL, get(frame, CALL).value);
            put_outcome(&reply, request.bytes);
        } else {
            continue;  // An unknown body, or a cancel or stream of a call that has already ended.
        }
        send_frame(reply);
    }
}
