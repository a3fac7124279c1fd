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
