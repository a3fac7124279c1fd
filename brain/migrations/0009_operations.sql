ALTER TABLE replicas
    ADD draining boolean NOT NULL DEFAULT false, -- it keeps its sessions until their model calls have ended
    ADD up_since timestamptz NOT NULL DEFAULT clock(); -- its heartbeat has not lapsed since

CREATE FUNCTION is_draining(replica bigint) RETURNS boolean LANGUAGE sql STABLE
    AS 'SELECT EXISTS (SELECT FROM replicas WHERE id = replica AND draining AND alive_until > now())';

-- Whether the brain has been there for so long. What came about while it was away is nobody else's fault.
CREATE FUNCTION is_up_for(seconds float8) RETURNS boolean LANGUAGE sql STABLE AS
    'SELECT EXISTS (SELECT FROM replicas WHERE alive_until > now() AND up_since <= clock() - make_interval(secs => seconds))';

-- Null while it is online. A replica that is killed does not record the end of its links.
CREATE FUNCTION offline_since(machine machines) RETURNS timestamptz LANGUAGE sql STABLE AS
    'SELECT greatest(machine.seen_at, (SELECT alive_until FROM replicas WHERE id = machine.replica_id))
     WHERE NOT is_alive(machine.replica_id)';

-- It was given an owner, and may still have other people's tickets.
ALTER TABLE machines ADD must_evict boolean NOT NULL DEFAULT false;
CREATE INDEX machines_to_evict ON machines (id) WHERE must_evict;

-- A workspace that a ticket has left.
CREATE TABLE moves (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    ticket_id bigint NOT NULL REFERENCES tickets,
    machine_id bigint NOT NULL REFERENCES machines,
    workspace bytea NOT NULL UNIQUE,
    was_open boolean NOT NULL,
    to_machine bigint NOT NULL REFERENCES machines,
    cause text NOT NULL,
    halt_pending boolean NOT NULL DEFAULT true,
    created_at timestamptz NOT NULL DEFAULT clock()
);
CREATE INDEX moves_by_ticket ON moves (ticket_id, id);
CREATE INDEX moves_to_halt ON moves (machine_id) WHERE halt_pending;

-- A copy of a ticket's unpushed work.
CREATE TABLE checkpoints (
    ticket_id bigint PRIMARY KEY REFERENCES tickets,
    commit text,
    pack bytea,
    taken_at timestamptz,
    problem text -- why there is no later one
);

CREATE TABLE watchdog (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    seen_at timestamptz NOT NULL,
    due_at timestamptz NOT NULL -- it is missing after this
);

CREATE TABLE incidents (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text NOT NULL,
    subject text NOT NULL,
    session_id bigint,
    ticket_id bigint,
    summary text NOT NULL, -- it goes into the alert, so it holds ids and figures, and nobody's words
    evidence text NOT NULL,
    opened_at timestamptz NOT NULL DEFAULT clock(),
    cleared_at timestamptz,
    alert_at timestamptz DEFAULT now() -- the next try; null once the alert is out
);
CREATE UNIQUE INDEX incidents_open ON incidents (kind, subject) WHERE cleared_at IS NULL;
CREATE INDEX incidents_by_subject ON incidents (subject, id);
CREATE INDEX incidents_by_ticket ON incidents (ticket_id) WHERE ticket_id IS NOT NULL;
CREATE INDEX incidents_to_alert ON incidents (alert_at) WHERE alert_at IS NOT NULL;

-- What the Watchdog did about an incident, and what it saw then.
CREATE TABLE interventions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    incident_id bigint NOT NULL REFERENCES incidents,
    remedy text NOT NULL,
    evidence text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock()
);
CREATE INDEX interventions_by_incident ON interventions (incident_id, id);

-- A model's judgment of a Worker's log up to `seq`. The row is written before the call.
CREATE TABLE reviews (
    session_id bigint NOT NULL,
    seq int NOT NULL,
    verdict text,
    reason text NOT NULL DEFAULT '',
    created_at timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (session_id, seq)
);
