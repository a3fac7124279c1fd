CREATE TABLE people (
    name text NOT NULL,
    space_id bigint NOT NULL REFERENCES spaces,
    role text NOT NULL,
    unscoped boolean NOT NULL, -- an operator of the whole brain
    PRIMARY KEY (name, space_id)
);
ALTER TABLE tokens ADD unscoped boolean NOT NULL DEFAULT false;
CREATE INDEX tokens_by_name ON tokens (name);

-- Who may act where.
CREATE VIEW grants AS
    SELECT name, space_id, role, unscoped FROM people
    UNION SELECT name, space_id, role, unscoped FROM tokens WHERE role <> 'source';

-- Accounts with which people sign in.
CREATE TABLE identities (
    provider text NOT NULL,
    account text NOT NULL,
    name text NOT NULL,
    subject text, -- the provider's lasting id, kept from the first sign-in, since an account's name can change hands
    PRIMARY KEY (provider, account),
    UNIQUE (provider, name),
    UNIQUE (provider, subject)
);

-- One-time links, and the browsers that have signed in.
CREATE TABLE sign_ins (
    hash bytea PRIMARY KEY,
    is_link boolean NOT NULL,
    name text NOT NULL,
    only_space bigint REFERENCES spaces, -- a token can give no more than it has
    only_member boolean NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    space_id bigint REFERENCES spaces, -- null for what concerns every space
    at timestamptz NOT NULL DEFAULT clock(),
    actor text NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    detail text NOT NULL
);
CREATE INDEX audit_by_space ON audit (coalesce(space_id, 0), id);

CREATE TABLE prompts (
    space_id bigint NOT NULL REFERENCES spaces,
    role text NOT NULL,
    version int NOT NULL,
    source text NOT NULL,
    applied_by text NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (space_id, role, version)
);

-- A ticket's branch against its base, as last delivered.
CREATE TABLE diffs (
    ticket_id bigint PRIMARY KEY REFERENCES tickets ON DELETE CASCADE,
    commit text NOT NULL,
    files int NOT NULL,
    added int NOT NULL,
    removed int NOT NULL,
    patch text NOT NULL
);

-- Somebody is looking at this ticket, so the replica with its machine's socket copies here its commands' output, and
-- its workspace's diff if that is asked for.
CREATE UNLOGGED TABLE watches (
    ticket_id bigint PRIMARY KEY,
    until timestamptz NOT NULL,
    output jsonb NOT NULL DEFAULT '[]',
    diff text NOT NULL DEFAULT '',
    diff_step bigint, -- how far the ticket had come when the diff was taken
    diff_after timestamptz -- the next is not taken before this; null while nobody has asked
);

CREATE SEQUENCE ticket_revisions;
ALTER TABLE tickets
    ADD revision bigint NOT NULL DEFAULT nextval('ticket_revisions'), -- given under the space's lock, so in commit order
    ADD has_finished boolean NOT NULL DEFAULT false,
    ADD needs_a_look boolean NOT NULL DEFAULT false;
CREATE INDEX tickets_by_revision ON tickets (space_id, revision);
CREATE INDEX tickets_by_stage ON tickets (space_id, stage, id);
CREATE INDEX tickets_to_look_at ON tickets (space_id, coalesce(person, ''), (stage = 'done'), revision) WHERE needs_a_look;

CREATE INDEX tickets_by_word ON documents USING gin (words) WHERE kind = 'ticket';
CREATE INDEX triggers_by_token ON triggers (space_id, account, id) WHERE sender IN ('operator', 'member');
CREATE INDEX decisions_by_space ON decisions (space_id, trigger_id);
CREATE INDEX decisions_by_outcome ON decisions (space_id, outcome, trigger_id);
CREATE INDEX decisions_unlabelled ON decisions (space_id, trigger_id) WHERE outcome = 'would_accept' AND is_right IS NULL;

-- The totals below are kept by triggers, so that no page adds up history and pruning history changes no total. Each
-- fires under its space's lock, and none on a Worker's step.

CREATE TABLE usage (
    space_id bigint NOT NULL,
    day date NOT NULL,
    finished bigint NOT NULL,
    unfinished bigint NOT NULL,
    seconds bigint NOT NULL, -- that the finished tickets took
    messages bigint NOT NULL,
    tokens bigint NOT NULL,
    micros bigint NOT NULL,
    input bigint NOT NULL,
    cached bigint NOT NULL,
    PRIMARY KEY (space_id, day)
);

-- For each person and repository: all that was booked before each `day` on which it was active, and under `infinity`
-- all so far. Any span of days is then the difference of two rows.
CREATE TABLE usage_before (facet text NOT NULL, name text NOT NULL, LIKE usage, PRIMARY KEY (space_id, facet, name, day));
CREATE INDEX usage_so_far ON usage_before (space_id) WHERE day = 'infinity';

CREATE FUNCTION add_usage(
    space bigint, ticket bigint, finished bigint = 0, unfinished bigint = 0, seconds bigint = 0, messages bigint = 0,
    tokens bigint = 0, micros bigint = 0, input bigint = 0, cached bigint = 0,
    today date = (clock() AT TIME ZONE 'UTC')::date
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH by_day AS (
        INSERT INTO usage AS u VALUES ($1, today, $3, $4, $5, $6, $7, $8, $9, $10)
        ON CONFLICT (space_id, day) DO UPDATE SET
            finished = u.finished + $3, unfinished = u.unfinished + $4, seconds = u.seconds + $5, messages = u.messages + $6,
            tokens = u.tokens + $7, micros = u.micros + $8, input = u.input + $9, cached = u.cached + $10),
    so_far AS (
        INSERT INTO usage_before AS u
        SELECT f.facet, coalesce(f.name, ''), $1, 'infinity', $3, $4, $5, $6, $7, $8, $9, $10
        FROM (SELECT) one LEFT JOIN tickets t ON t.id = $2,
             LATERAL (VALUES ('person', t.person), ('repo', t.repo)) f (facet, name)
        ON CONFLICT (space_id, facet, name, day) DO UPDATE SET
            finished = u.finished + $3, unfinished = u.unfinished + $4, seconds = u.seconds + $5, messages = u.messages + $6,
            tokens = u.tokens + $7, micros = u.micros + $8, input = u.input + $9, cached = u.cached + $10
        RETURNING *)
    INSERT INTO usage_before
    SELECT u.facet, u.name, $1, today, u.finished - $3, u.unfinished - $4, u.seconds - $5, u.messages - $6,
           u.tokens - $7, u.micros - $8, u.input - $9, u.cached - $10
    FROM so_far u ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION ticket_changed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.revision := nextval('ticket_revisions');
    IF NEW.stage = OLD.stage THEN
        RETURN NEW;
    END IF;
    NEW.needs_a_look := NEW.stage IN ('asking', 'parked', 'blocked')
        OR NEW.stage = 'done' AND NEW.reported_commit IS NOT NULL
            AND NOT EXISTS (SELECT FROM pulls WHERE ticket_id = NEW.id AND state IN ('merged', 'closed'));
    IF NEW.stage = 'done' AND NOT OLD.has_finished THEN
        NEW.has_finished := true;
        PERFORM add_usage(NEW.space_id, NEW.id, finished => 1, seconds => extract(epoch FROM clock() - NEW.created_at)::bigint);
    ELSIF NEW.stage IN ('blocked', 'dropped', 'stopped') AND coalesce(OLD.resumed_from, 'asking') = 'asking' THEN
        PERFORM add_usage(NEW.space_id, NEW.id, unfinished => 1);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER ticket_changed BEFORE UPDATE OF stage, person, needs_a_look ON tickets
    FOR EACH ROW EXECUTE FUNCTION ticket_changed();

CREATE FUNCTION end_review() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE tickets SET needs_a_look = false WHERE id = NEW.ticket_id AND stage = 'done';
    RETURN NULL;
END $$;
CREATE TRIGGER end_review AFTER UPDATE OF state ON pulls
    FOR EACH ROW WHEN (NEW.state IN ('merged', 'closed')) EXECUTE FUNCTION end_review();

CREATE FUNCTION count_reply() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_usage(space_id, NEW.ticket_id, messages => 1) FROM threads WHERE id = NEW.thread_id;
    RETURN NULL;
END $$;
CREATE TRIGGER count_reply AFTER INSERT ON posts FOR EACH ROW WHEN (is_reply(NEW.purpose)) EXECUTE FUNCTION count_reply();

-- A step writes the `spent` columns. What they have gained is booked when the session comes to rest.
ALTER TABLE sessions
    ADD spent_input bigint NOT NULL DEFAULT 0,
    ADD spent_cached bigint NOT NULL DEFAULT 0,
    ADD booked_tokens bigint NOT NULL DEFAULT 0,
    ADD booked_micros bigint NOT NULL DEFAULT 0,
    ADD booked_input bigint NOT NULL DEFAULT 0,
    ADD booked_cached bigint NOT NULL DEFAULT 0;

CREATE FUNCTION book_spending() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_usage(NEW.space_id, NEW.ticket_id,
        tokens => NEW.spent_tokens - NEW.booked_tokens, micros => NEW.spent_micros - NEW.booked_micros,
        input => NEW.spent_input - NEW.booked_input, cached => NEW.spent_cached - NEW.booked_cached);
    NEW.booked_tokens := NEW.spent_tokens;
    NEW.booked_micros := NEW.spent_micros;
    NEW.booked_input := NEW.spent_input;
    NEW.booked_cached := NEW.spent_cached;
    RETURN NEW;
END $$;
CREATE TRIGGER book_spending BEFORE UPDATE OF runnable_at ON sessions
    FOR EACH ROW WHEN (NEW.holder IS NULL AND NEW.spent_tokens <> NEW.booked_tokens) EXECUTE FUNCTION book_spending();

CREATE TABLE verdicts (
    space_id bigint NOT NULL,
    rule text NOT NULL,
    accepted boolean NOT NULL,
    label text NOT NULL, -- `true`, `false` or empty
    count bigint NOT NULL,
    PRIMARY KEY (space_id, rule, accepted, label)
);

CREATE FUNCTION count_verdict() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO verdicts
    SELECT NEW.space_id, rule, outcome <> 'ignored', coalesce(is_right::text, ''), sum(change)
    FROM (VALUES (OLD.rules, OLD.outcome, OLD.is_right, -1), (NEW.rules, NEW.outcome, NEW.is_right, 1))
         AS side (rules, outcome, is_right, change), unnest(rules) AS rule
    WHERE outcome IN ('would_accept', 'opened', 'ignored') GROUP BY 2, 3, 4
    ON CONFLICT (space_id, rule, accepted, label) DO UPDATE SET count = verdicts.count + excluded.count;
    RETURN NULL;
END $$;
CREATE TRIGGER count_verdict AFTER UPDATE ON decisions
    FOR EACH ROW WHEN (OLD.rules <> '{}' OR NEW.rules <> '{}') EXECUTE FUNCTION count_verdict();
