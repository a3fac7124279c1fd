-- Open tickets with nothing to do. In equal parts they wait for an answer, are parked, and wait for a laptop that sleeps.
SET session_replication_role = replica;

INSERT INTO machines (fingerprint, name, state, owner, repos, slots, seen_at)
SELECT 'SHA256:' || md5(n::text), 'laptop', 'approved', 'person-' || n, '{calc}', 3, now() - interval '1 day'
FROM generate_series(0, 999) n;

INSERT INTO threads (space_id, source, key) SELECT 1, 'api', 'idle-' || n FROM generate_series(1, :tickets) n;
INSERT INTO triggers (space_id, thread_id, source, account, sender, event, addressed, text)
SELECT 1, id, 'api', 'person-' || id % 1000, 'member', 'message', true, 'Fix the failing test' FROM threads;
INSERT INTO decisions (trigger_id, space_id, outcome, class, person) SELECT id, 1, 'opened', 'explicit', account FROM triggers;

INSERT INTO tickets (space_id, title, trigger_id, thread_id, repo, person, stage, parked_for, told_of_wait)
SELECT 1, text, id, thread_id, 'calc', account, (ARRAY['asking', 'parked', 'working'])[1 + id % 3],
       CASE id % 3 WHEN 1 THEN 'fault' END, id % 3 = 2
FROM triggers;
INSERT INTO mandates (ticket_id, terms)
SELECT id, jsonb_build_object('trigger', 'trg_' || trigger_id, 'class', 'explicit', 'person', person, 'repo', repo,
    'access', 'propose', 'paths', '[]'::jsonb, 'quiet', false, 'budget', '{"tokens": 20000000, "micros": 25000000}'::jsonb)
FROM tickets;
INSERT INTO sessions (space_id, role, ticket_id, machine_id, suspended, runnable_at)
SELECT 1, 'worker', t.id, m.id, stage = 'parked', CASE stage WHEN 'working' THEN m.seen_at END
FROM tickets t JOIN machines m ON m.owner = t.person;
INSERT INTO assignments (ticket_id, machine_id, workspace)
SELECT ticket_id, machine_id, decode(md5(id::text), 'hex') FROM sessions WHERE role = 'worker';
INSERT INTO subscriptions SELECT thread_id, id FROM tickets;
INSERT INTO inputs SELECT id, trigger_id, true, 'read' FROM tickets;
INSERT INTO documents SELECT 1, 'ticket', id, array_to_tsvector(ARRAY['fix', 'fail', 'test']) FROM tickets;

RESET session_replication_role;
