-- Every timer reads this clock, so that a test can replace it. Replicas' heartbeats use the real one.
CREATE FUNCTION clock() RETURNS timestamptz LANGUAGE sql STABLE AS 'SELECT now()';

-- A transaction that changes a space's triggers, tickets or inboxes locks this row first.
CREATE TABLE spaces (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    policy_version int NOT NULL DEFAULT 0 -- 0 is the built-in Policy
);

CREATE TABLE policies (
    space_id bigint NOT NULL REFERENCES spaces,
    version int NOT NULL,
    source text NOT NULL,
    applied_by text NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (space_id, version)
);

CREATE TABLE tokens (
    hash bytea PRIMARY KEY,
    name text NOT NULL,
    role text NOT NULL,
    space_id bigint NOT NULL REFERENCES spaces,
    created_at timestamptz NOT NULL DEFAULT clock()
);

CREATE TABLE replicas (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    alive_until timestamptz NOT NULL
);

-- What stops model calls: `pause`, or a cooldown named for a provider's key.
CREATE TABLE holds (
    name text PRIMARY KEY,
    until timestamptz NOT NULL
);

CREATE TABLE machines (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    fingerprint text NOT NULL UNIQUE,
    name text NOT NULL,
    state text NOT NULL DEFAULT 'pending',
    owner text, -- null on a shared machine
    repos text[] NOT NULL DEFAULT '{}',
    slots int NOT NULL DEFAULT 0,
    confined boolean NOT NULL DEFAULT true,
    unavailable text,
    platform text NOT NULL DEFAULT '',
    replica_id bigint,
    link_epoch bigint NOT NULL DEFAULT 0,
    seen_at timestamptz NOT NULL DEFAULT clock()
);
CREATE INDEX machines_pending ON machines (seen_at) WHERE state = 'pending';
CREATE INDEX machines_revoked ON machines (replica_id) WHERE state = 'revoked';
CREATE INDEX machines_by_owner ON machines (owner) WHERE state = 'approved';

CREATE FUNCTION is_alive(replica bigint) RETURNS boolean LANGUAGE sql STABLE
    AS 'SELECT EXISTS (SELECT FROM replicas WHERE id = replica AND alive_until > now())';

CREATE TABLE threads (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    space_id bigint NOT NULL REFERENCES spaces,
    source text NOT NULL,
    key text NOT NULL,
    UNIQUE (space_id, source, key)
);

CREATE TABLE triggers (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    space_id bigint NOT NULL,
    thread_id bigint NOT NULL REFERENCES threads,
    source text NOT NULL,
    account text NOT NULL,
    sender text NOT NULL,
    key text,
    event text NOT NULL,
    addressed boolean NOT NULL,
    text text NOT NULL,
    schedule_id bigint,
    created_at timestamptz NOT NULL DEFAULT clock()
);
CREATE UNIQUE INDEX triggers_by_key ON triggers (space_id, account, key) WHERE source = 'api' AND key IS NOT NULL;
CREATE INDEX triggers_by_thread ON triggers (thread_id, id);

-- Written with its trigger, so that every trigger is in exactly one place.
CREATE TABLE decisions (
    trigger_id bigint PRIMARY KEY REFERENCES triggers,
    space_id bigint NOT NULL,
    outcome text NOT NULL DEFAULT 'received',
    reason text NOT NULL DEFAULT '',
    policy_version int NOT NULL DEFAULT 0,
    class text,
    person text,
    rules text[] NOT NULL DEFAULT '{}', -- those that covered it; once accepted, the one that did
    is_right boolean, -- an operator's label
    is_arriving boolean NOT NULL DEFAULT false -- it has a row in `arrivals`, and so a flood of them costs the gate nothing
);
CREATE INDEX decisions_received ON decisions (space_id, trigger_id) WHERE outcome = 'received' AND NOT is_arriving;
CREATE INDEX decisions_explicit ON decisions (space_id, trigger_id) WHERE class = 'explicit';

CREATE TABLE tickets (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    space_id bigint NOT NULL,
    title text NOT NULL,
    trigger_id bigint NOT NULL REFERENCES triggers,
    thread_id bigint NOT NULL REFERENCES threads, -- where its results go
    repo text,
    person text,
    wanted_machine bigint REFERENCES machines,
    stage text NOT NULL DEFAULT 'waiting_for_machine',
    note text,
    parked_for text,
    resumed_from text,
    summary text,
    reported_commit text,
    remind_at timestamptz,
    told_of_wait boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT clock()
);
CREATE INDEX tickets_by_space ON tickets (space_id, id);
CREATE INDEX tickets_open ON tickets (space_id, id) WHERE stage IN ('waiting_for_machine', 'working', 'asking', 'parked');
CREATE INDEX tickets_unplaced ON tickets (told_of_wait, space_id) WHERE stage = 'waiting_for_machine';
CREATE INDEX tickets_untold ON tickets (id) WHERE stage = 'working' AND NOT told_of_wait;
CREATE INDEX tickets_choosy ON tickets (wanted_machine)
    WHERE wanted_machine IS NOT NULL AND stage IN ('waiting_for_machine', 'working', 'asking', 'parked');
CREATE INDEX tickets_by_repo ON tickets (space_id, repo, id);
CREATE INDEX tickets_to_remind ON tickets (remind_at) WHERE stage = 'asking';

CREATE TABLE mandates (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    ticket_id bigint NOT NULL REFERENCES tickets,
    terms jsonb NOT NULL
);
CREATE INDEX mandates_by_ticket ON mandates (ticket_id, id);

CREATE TABLE assignments (
    ticket_id bigint PRIMARY KEY REFERENCES tickets,
    machine_id bigint NOT NULL REFERENCES machines,
    workspace bytea NOT NULL UNIQUE,
    branch text, -- this and the next two are set once the workspace is open
    root text,
    briefing text,
    commit text,
    halt_through bigint NOT NULL DEFAULT 0, -- operations up to this one were ended
    halt_pending boolean NOT NULL DEFAULT false, -- the hand has not confirmed that
    last_notice bigint NOT NULL DEFAULT -1
);
CREATE INDEX assignments_by_machine ON assignments (machine_id);
CREATE INDEX assignments_to_halt ON assignments (machine_id) WHERE halt_pending;

CREATE TABLE subscriptions (
    thread_id bigint NOT NULL REFERENCES threads,
    ticket_id bigint NOT NULL REFERENCES tickets,
    PRIMARY KEY (thread_id, ticket_id)
);
CREATE INDEX subscriptions_by_ticket ON subscriptions (ticket_id);

CREATE TABLE inputs (
    ticket_id bigint NOT NULL REFERENCES tickets,
    trigger_id bigint NOT NULL REFERENCES triggers,
    instruction boolean NOT NULL, -- otherwise evidence
    state text NOT NULL DEFAULT 'unread',
    PRIMARY KEY (ticket_id, trigger_id)
);
CREATE INDEX inputs_by_trigger ON inputs (trigger_id);

-- A step changes no indexed column, and the free room keeps its two updates on the page.
CREATE TABLE sessions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    space_id bigint NOT NULL,
    role text NOT NULL,
    ticket_id bigint REFERENCES tickets,
    thread_id bigint REFERENCES threads,
    machine_id bigint REFERENCES machines,
    runnable_at timestamptz, -- null while idle; in the past while it runs
    retry_at timestamptz, -- mail does not wake it before this
    suspended boolean NOT NULL DEFAULT false, -- mail does not wake it at all
    holder bigint,
    epoch bigint NOT NULL DEFAULT 0,
    mail boolean NOT NULL DEFAULT false,
    urgent boolean NOT NULL DEFAULT false, -- the mail has a person's follow-up
    stale boolean NOT NULL DEFAULT false, -- the next turn starts a new context
    context_from int NOT NULL DEFAULT 0,
    ops bigint NOT NULL DEFAULT 0,
    failures int NOT NULL DEFAULT 0,
    breaks int NOT NULL DEFAULT 0,
    allowance_scopes text[] NOT NULL DEFAULT '{}',
    allowance_tokens bigint NOT NULL DEFAULT 0,
    allowance_micros bigint NOT NULL DEFAULT 0,
    spent_tokens bigint NOT NULL DEFAULT 0,
    spent_micros bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
CREATE UNIQUE INDEX one_router ON sessions (space_id) WHERE role = 'router';
CREATE UNIQUE INDEX one_assessor ON sessions (thread_id) WHERE role = 'assessor';
CREATE UNIQUE INDEX one_worker ON sessions (ticket_id) WHERE role = 'worker';
CREATE INDEX sessions_runnable ON sessions (machine_id, runnable_at) WHERE runnable_at IS NOT NULL;
CREATE INDEX sessions_held ON sessions (holder, machine_id) WHERE holder IS NOT NULL;

-- The body is JSON kept as text, because jsonb would reorder a provider's blocks and refuse a NUL.
CREATE TABLE entries (
    session_id bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock(),
    seq int NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (session_id, seq)
);

-- A row is a trigger, a ticket's report, or a note in `text` alone.
CREATE TABLE inbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session_id bigint NOT NULL,
    trigger_id bigint,
    ticket_id bigint,
    stage text,
    threads bigint[] NOT NULL DEFAULT '{}',
    text text NOT NULL DEFAULT '',
    offers int NOT NULL DEFAULT 0
);
CREATE INDEX inbox_by_session ON inbox (session_id, id);
CREATE INDEX inbox_by_trigger ON inbox (trigger_id);
CREATE INDEX inbox_by_ticket ON inbox (ticket_id) WHERE ticket_id IS NOT NULL;

CREATE TABLE jobs (
    ticket_id bigint NOT NULL REFERENCES tickets,
    seq bigint NOT NULL,
    machine_id bigint NOT NULL,
    running boolean NOT NULL,
    PRIMARY KEY (ticket_id, seq)
);
CREATE INDEX jobs_running ON jobs (machine_id, ticket_id) WHERE running;

-- The outbox.
CREATE TABLE posts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    thread_id bigint NOT NULL REFERENCES threads,
    key text NOT NULL,
    purpose text NOT NULL,
    text text NOT NULL,
    ticket_id bigint REFERENCES tickets,
    trigger_id bigint REFERENCES triggers,
    branch text,
    created_at timestamptz NOT NULL DEFAULT clock(),
    due_at timestamptz NOT NULL,
    sent_at timestamptz,
    UNIQUE (thread_id, key)
);
CREATE INDEX posts_by_thread ON posts (thread_id, id);
CREATE INDEX posts_by_ticket ON posts (ticket_id) WHERE ticket_id IS NOT NULL;

-- What has been spent or reserved: `tkt_12`, `2027-01-02` or `2027-01-02 ada`.
CREATE TABLE ledgers (
    space_id bigint NOT NULL,
    scope text NOT NULL,
    tokens bigint NOT NULL DEFAULT 0,
    micros bigint NOT NULL DEFAULT 0,
    raises int NOT NULL DEFAULT 0,
    exhausted boolean NOT NULL DEFAULT false,
    PRIMARY KEY (space_id, scope)
);

CREATE TABLE memories (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    space_id bigint NOT NULL REFERENCES spaces,
    person text,
    repo text,
    text text NOT NULL,
    author text NOT NULL,
    trigger_id bigint REFERENCES triggers,
    updated_at timestamptz NOT NULL DEFAULT clock()
);
CREATE INDEX memories_by_space ON memories (space_id, id);

CREATE TABLE schedules (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    space_id bigint NOT NULL REFERENCES spaces,
    trigger_id bigint NOT NULL REFERENCES triggers,
    person text NOT NULL,
    cron text, -- null for one run
    zone text NOT NULL,
    next_at timestamptz -- null once it is over
);
CREATE INDEX schedules_due ON schedules (next_at) WHERE next_at IS NOT NULL;

-- The search index: one row for a trigger, a ticket or a memory.
CREATE TABLE documents (
    space_id bigint NOT NULL,
    kind text NOT NULL,
    id bigint NOT NULL,
    words tsvector NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE INDEX documents_by_word ON documents USING gin (words);

WITH space AS (INSERT INTO spaces (name) VALUES ('default') RETURNING id)
INSERT INTO sessions (space_id, role) SELECT id, 'router' FROM space;
