-- The holder alone listens to a source, completes its triggers and sends its posts.
CREATE TABLE sources (
    name text PRIMARY KEY,
    holder bigint NOT NULL
);

-- A row stands for as long as that part of a source fails.
CREATE TABLE source_faults (
    source text NOT NULL,
    part text NOT NULL,
    error text NOT NULL,
    since timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (source, part)
);

CREATE TABLE cursors (
    source text NOT NULL,
    name text NOT NULL,
    value jsonb NOT NULL,
    PRIMARY KEY (source, name)
);

ALTER TABLE threads ADD remote text; -- the repository that it is about, as `host/path`

ALTER TABLE triggers
    ADD address text, -- where in its thread an answer goes, in the source's own terms
    ADD revises bigint REFERENCES triggers; -- what it is an edit or the deletion of
-- A service names each event once, whoever sent it. A token's keys are its own.
CREATE UNIQUE INDEX triggers_by_event ON triggers (source, key) WHERE source <> 'api';
CREATE INDEX triggers_by_original ON triggers (revises) WHERE revises IS NOT NULL;

-- A stored trigger about which its source has more to fetch. It and the rest of its thread wait before the gate.
CREATE TABLE arrivals (
    trigger_id bigint PRIMARY KEY REFERENCES triggers,
    thread_id bigint NOT NULL,
    source text NOT NULL,
    details text NOT NULL,
    attempts int NOT NULL DEFAULT 0,
    retry_at timestamptz NOT NULL DEFAULT clock(),
    is_urgent boolean NOT NULL -- it addresses the agent or a ticket follows its thread, so it goes before a flood
);
CREATE INDEX arrivals_urgent ON arrivals (trigger_id) WHERE is_urgent;
CREATE INDEX arrivals_by_thread ON arrivals (thread_id, trigger_id);

CREATE TABLE attachments (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    trigger_id bigint NOT NULL REFERENCES triggers,
    name text NOT NULL,
    media_type text, -- null if it was left out, and then `bytes` says why
    bytes bytea NOT NULL
);
CREATE INDEX attachments_by_trigger ON attachments (trigger_id);

ALTER TABLE posts
    ADD marker text NOT NULL DEFAULT gen_random_uuid(),
    ADD reply_to bigint REFERENCES triggers,
    ADD address text,
    ADD mention text,
    ADD attempts int NOT NULL DEFAULT 0,
    ADD retry_at timestamptz,
    ADD error text,
    ADD failed_at timestamptz,
    ADD outside_id text; -- the service's name for it
CREATE INDEX posts_unsent ON posts (due_at) WHERE sent_at IS NULL AND failed_at IS NULL;
CREATE INDEX posts_failed ON posts (id) WHERE failed_at IS NOT NULL;

CREATE FUNCTION is_reply(purpose text) RETURNS boolean LANGUAGE sql IMMUTABLE
    AS $$SELECT purpose NOT IN ('receipt', 'pull_request')$$;

ALTER TABLE spaces ADD follows bigint REFERENCES spaces; -- whose Policy it takes until it is given its own
ALTER TABLE machines ADD remotes jsonb NOT NULL DEFAULT '{}'; -- by the repository's name
CREATE INDEX machines_by_remote ON machines USING gin (jsonb_path_query_array(remotes, '$.*')) WHERE state = 'approved';
ALTER TABLE threads ADD branch text; -- that of an open pull request, unless it is in a fork
ALTER TABLE assignments ADD base_branch text;

-- A ticket's one pull request, from its first delivery on.
CREATE TABLE pulls (
    ticket_id bigint PRIMARY KEY REFERENCES tickets,
    source text NOT NULL,
    repository text NOT NULL,
    state text NOT NULL DEFAULT 'opening',
    number bigint, -- this and the next three are set once it is open
    url text,
    thread_id bigint REFERENCES threads,
    draft boolean,
    is_taken_over boolean NOT NULL DEFAULT false, -- a person opened it
    head text -- as the forge last had it
);
CREATE INDEX pulls_by_number ON pulls (source, repository, number);
CREATE INDEX pulls_by_bare_number ON pulls (number);
CREATE INDEX pulls_by_thread ON pulls (thread_id);

-- How often CI, or a review bot, has set a ticket to work since a person last spoke to it.
CREATE TABLE rounds (
    ticket_id bigint NOT NULL REFERENCES tickets,
    kind text NOT NULL,
    count int NOT NULL,
    commit text,
    PRIMARY KEY (ticket_id, kind)
);
