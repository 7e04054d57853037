-- Times are milliseconds since 1970. JSON is kept as text, exactly as it came.
-- Every store has these tables; postgres/dialect.rs renames the types.

CREATE TABLE sessions (
    principal TEXT NOT NULL,
    id TEXT NOT NULL,
    tools TEXT NOT NULL,            -- JSON: the tools that its client runs
    used_at INTEGER NOT NULL,
    PRIMARY KEY (principal, id)
) STRICT;
CREATE INDEX sessions_by_use ON sessions (used_at);

CREATE TABLE calls (
    key TEXT PRIMARY KEY,           -- random; also the tool's idempotency key
    principal TEXT NOT NULL,
    session TEXT NOT NULL,          -- empty for a session that has no id
    id TEXT NOT NULL,
    tool TEXT NOT NULL,
    digest TEXT NOT NULL,           -- of the tool's name and the arguments as they were sent
    server TEXT,                    -- NULL, like the binding, for a declared tool
    binding TEXT,                   -- digests of the server and the tool that may run it
    may_rerun INTEGER NOT NULL,
    patience INTEGER NOT NULL,      -- how long it waits for a host, or for its client's result
    is_joinable INTEGER NOT NULL,   -- a retry joins it, since nobody has collected its outcome
    is_fleeting INTEGER NOT NULL,   -- it has neither a receipt nor an id of its caller's, and is not a task
    has_webhook INTEGER NOT NULL,   -- its receipts are to be announced, whoever makes them
    state TEXT NOT NULL,            -- `ready` for a host to take, or a state of the HTTP API
    approver TEXT,
    home INTEGER NOT NULL,          -- the host that its caller last spoke to
    view INTEGER NOT NULL,          -- the caller's session on that host
    host INTEGER,                   -- the host in which it runs
    fence INTEGER NOT NULL DEFAULT 0,   -- counts its starts; a host writes only under the latest
    deaths INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    ended_at INTEGER,
    stop_reason TEXT,
    UNIQUE (principal, session, id)
) STRICT;
CREATE INDEX calls_to_join ON calls (principal, digest) WHERE is_joinable = 1;
CREATE INDEX calls_to_start ON calls (binding, updated_at) WHERE state = 'ready';
CREATE INDEX calls_to_start_at_home ON calls (binding, home, updated_at) WHERE state = 'ready';
CREATE INDEX calls_to_give_up ON calls ((updated_at + patience)) WHERE state = 'ready';
CREATE INDEX calls_by_host ON calls (host) WHERE host IS NOT NULL;
CREATE INDEX calls_running ON calls (principal, session) WHERE state IN ('ready', 'running');
CREATE INDEX calls_ended ON calls (is_fleeting, ended_at) WHERE ended_at IS NOT NULL;

-- What may be large stands apart, so that a change of state does not rewrite it.
CREATE TABLE requests (
    call TEXT PRIMARY KEY REFERENCES calls ON DELETE CASCADE,
    context TEXT NOT NULL,          -- JSON: the rest of the request
    arguments TEXT NOT NULL         -- JSON: after middleware
) STRICT;

CREATE TABLE outcomes (
    call TEXT PRIMARY KEY REFERENCES calls ON DELETE CASCADE,
    error TEXT,                     -- JSON
    result TEXT                     -- JSON
) STRICT;

CREATE TABLE receipts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    call TEXT NOT NULL REFERENCES calls ON DELETE CASCADE,
    principal TEXT NOT NULL,
    session TEXT NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,            -- open, answered, expired or withdrawn
    answerers TEXT NOT NULL,        -- JSON
    expires_at INTEGER NOT NULL,
    notify_at INTEGER,              -- when the webhook is to be tried next
    notify_tries INTEGER NOT NULL DEFAULT 0,
    schema TEXT,                    -- JSON
    question TEXT,                  -- JSON
    ruling TEXT                     -- JSON
) STRICT;
CREATE INDEX receipts_by_call ON receipts (call);
CREATE INDEX receipts_open ON receipts (number) WHERE state = 'open';
CREATE INDEX receipts_by_principal ON receipts (principal, number) WHERE state = 'open';
CREATE INDEX receipts_by_session ON receipts (principal, session, number) WHERE state = 'open';
CREATE INDEX receipts_by_answerers ON receipts (answerers, number) WHERE state = 'open';
CREATE INDEX receipts_to_expire ON receipts (expires_at) WHERE state = 'open';
CREATE INDEX receipts_to_notify ON receipts (notify_at) WHERE notify_at IS NOT NULL;

CREATE TABLE journal (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    call TEXT NOT NULL REFERENCES calls ON DELETE CASCADE,
    principal TEXT NOT NULL,
    session TEXT NOT NULL,
    event TEXT NOT NULL,
    state TEXT,                     -- the call's new state, if its session is to hear of it
    receipt TEXT,
    detail TEXT NOT NULL            -- JSON
) STRICT;
CREATE INDEX journal_by_call ON journal (call);
CREATE INDEX journal_by_session ON journal (principal, session, number) WHERE state IS NOT NULL;

CREATE TABLE leases (
    host INTEGER PRIMARY KEY,
    until INTEGER NOT NULL
) STRICT;

CREATE TABLE messages (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    principal TEXT NOT NULL,
    session TEXT NOT NULL,
    id TEXT NOT NULL,
    role TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    size INTEGER NOT NULL,          -- of the text, in bytes
    text TEXT NOT NULL,
    UNIQUE (principal, session, id),
    FOREIGN KEY (principal, session) REFERENCES sessions ON DELETE CASCADE
) STRICT;
CREATE INDEX messages_in_order ON messages (principal, session, number);

CREATE TABLE turns (
    id TEXT PRIMARY KEY,
    principal TEXT NOT NULL,
    digest TEXT NOT NULL,           -- of the request, and any idempotency key
    state TEXT NOT NULL,            -- open, paused or answered
    step INTEGER NOT NULL,          -- counts its saves; a request saves only over the step that it read
    updated_at INTEGER NOT NULL,    -- while it is paused, when its last receipt expires
    progress TEXT NOT NULL          -- JSON
) STRICT;
CREATE INDEX turns_to_join ON turns (principal, digest, updated_at);
CREATE INDEX turns_by_use ON turns (updated_at);

-- Only for a turn that has paused.
CREATE TABLE turn_requests (
    turn TEXT PRIMARY KEY REFERENCES turns ON DELETE CASCADE,
    request TEXT NOT NULL           -- JSON
) STRICT;
