-- One row for each push. `proof` is what the hand ran on that very commit; the title and the body are the Worker's.
CREATE TABLE deliveries (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    ticket_id bigint NOT NULL REFERENCES tickets,
    commit text NOT NULL,
    branch text NOT NULL,
    title text NOT NULL,
    body text NOT NULL,
    proof jsonb NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock()
);
CREATE INDEX deliveries_by_ticket ON deliveries (ticket_id, id);

-- Commits that were not pushed, because what the hand ran spoke against them.
CREATE TABLE refutations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    ticket_id bigint NOT NULL REFERENCES tickets,
    commit text NOT NULL,
    proof jsonb NOT NULL
);
CREATE INDEX refutations_by_ticket ON refutations (ticket_id, id);

CREATE TABLE subagents (
    session_id bigint PRIMARY KEY REFERENCES sessions,
    ticket_id bigint NOT NULL REFERENCES tickets,
    parent_id bigint NOT NULL REFERENCES sessions,
    depth int NOT NULL,
    orders text[] NOT NULL, -- its task, and what its parent said later
    working boolean NOT NULL DEFAULT true,
    stopping boolean NOT NULL DEFAULT false
);
CREATE INDEX subagents_by_ticket ON subagents (ticket_id);
CREATE INDEX subagents_working ON subagents (ticket_id) WHERE working;
CREATE INDEX sessions_by_ticket ON sessions (ticket_id) WHERE ticket_id IS NOT NULL;

ALTER TABLE assignments
    ADD guides jsonb NOT NULL DEFAULT '[]',
    ADD shared_ops bigint; -- the last operation number given out, once the ticket has had a subagent

ALTER TABLE jobs
    ADD session_id bigint, -- who hears of its end
    ADD command text NOT NULL DEFAULT '',
    ADD shown bigint NOT NULL DEFAULT 0, -- how many bytes of its output its call has shown
    ADD early_end text; -- an end that came before the start was recorded, and so before it had anyone to go to
