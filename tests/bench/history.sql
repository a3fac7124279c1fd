-- A year of one space's work: :tickets tickets, ten triggers for each, and :steps steps in the first ticket's log.
-- Twenty people and ten repositories share it. The newest 40 tickets are open, and no delivery has been dismissed.
-- Failed posts, past incidents, past schedules, prompt versions and audit records grow with the tickets.
SET session_replication_role = replica;
DROP INDEX documents_by_word;

INSERT INTO machines (fingerprint, name, state, repos, slots)
SELECT 'SHA256:' || md5(n::text), 'machine-' || n, 'approved', ARRAY['repo-' || n % 10], 3 FROM generate_series(1, 20) n;

INSERT INTO threads (space_id, source, key) SELECT 1, 'api', 'thread-' || n FROM generate_series(1, :tickets) n;

CREATE TEMPORARY VIEW said AS
SELECT n, (n + 9) / 10 AS thread, n % 10 = 1 AS is_request,
       CASE (n / 10) % 20 WHEN 0 THEN 'ada' ELSE 'person-' || (n / 10) % 20 END AS person,
       now() - interval '365 days' * (1 - n / (10.0 * :tickets)) AS at
FROM generate_series(1, 10 * :tickets) n;

INSERT INTO triggers (space_id, thread_id, source, account, sender, event, addressed, text, created_at)
SELECT 1, thread, 'api', person, 'member', 'message', is_request, 'Fix the failing test in module' || n, at FROM said;

INSERT INTO decisions (trigger_id, space_id, outcome, reason, class, person, rules, is_right)
SELECT n, 1, CASE WHEN is_request THEN 'opened' WHEN n % 10 = 2 THEN 'would_accept' WHEN n % 10 < 6 THEN 'ignored'
                  ELSE 'filtered' END,
       'a reason', CASE WHEN is_request THEN 'explicit' ELSE 'inferred' END, person,
       CASE WHEN n % 10 BETWEEN 2 AND 5 THEN ARRAY['rule-' || n % 3] ELSE '{}' END, CASE WHEN n % 7 = 0 THEN true END
FROM said;

INSERT INTO tickets (space_id, title, trigger_id, thread_id, repo, person, stage, summary, needs_a_look, told_of_wait, created_at)
SELECT 1, 'Fix the failing test', n, thread, 'repo-' || thread % 10, person,
       CASE WHEN thread > :tickets - 40 THEN (ARRAY['working', 'asking'])[1 + thread / 20 % 2]
            WHEN thread % 17 = 0 THEN 'blocked' ELSE 'done' END,
       'It passes now.', thread <= :tickets - 40 OR thread / 20 % 2 = 1, true, at
FROM said WHERE is_request;

INSERT INTO mandates (ticket_id, terms)
SELECT id, jsonb_build_object('trigger', 'trg_' || trigger_id, 'class', 'explicit', 'person', person, 'repo', repo,
    'access', 'propose', 'paths', '[]'::jsonb, 'quiet', false, 'budget', '{"tokens": 20000000, "micros": 25000000}'::jsonb)
FROM tickets;
INSERT INTO sessions (space_id, role, ticket_id, machine_id, suspended) SELECT 1, 'worker', id, 1 + id % 20, true FROM tickets ORDER BY id;
INSERT INTO assignments (ticket_id, machine_id, workspace, branch, commit)
SELECT id, 1 + id % 20, decode(md5(id::text), 'hex'), 'manyhands/tkt-' || id, md5(id::text) FROM tickets;
INSERT INTO subscriptions SELECT thread_id, id FROM tickets;
INSERT INTO inputs SELECT id, trigger_id, true, 'answered' FROM tickets;
INSERT INTO diffs SELECT id, md5(id::text), 1, 1, 1, E'diff --git a/a b/a\n@@ -1 +1 @@\n-a\n+b' FROM tickets;
INSERT INTO posts (thread_id, key, purpose, text, ticket_id, created_at, due_at, sent_at)
SELECT thread_id, 'report', 'result', summary, id, created_at, created_at, created_at FROM tickets;
UPDATE posts SET sent_at = NULL, failed_at = created_at, error = 'channel_not_found' WHERE id % 8 = 0;
INSERT INTO incidents (kind, subject, session_id, ticket_id, summary, evidence, opened_at, cleared_at, alert_at)
SELECT 'looping', 'ses_' || id + 1, id + 1, id, 'It repeats a call.', '', created_at,
       CASE WHEN id < :tickets - 20 THEN created_at END, NULL
FROM tickets WHERE id % 8 = 0;
INSERT INTO schedules (space_id, trigger_id, person, zone, next_at)
SELECT 1, trigger_id, person, 'UTC', CASE WHEN id > :tickets - 200 THEN now() + interval '1 day' END FROM tickets WHERE id % 10 = 1;
INSERT INTO memories (space_id, text, author) SELECT 1, 'Fact ' || n, 'ada' FROM generate_series(1, 100) n;
INSERT INTO people SELECT DISTINCT person, 1, 'member', false FROM tickets;
INSERT INTO prompts (space_id, role, version, source, applied_by)
SELECT 1, 'worker', n, 'Keep commits under ' || n || ' lines.', 'ada' FROM generate_series(1, :tickets / 40) n;
INSERT INTO audit (space_id, at, actor, action, subject, detail)
SELECT nullif(id % 2, 0), created_at, person, 'decision.marked', 'trg_' || trigger_id, 'right' FROM tickets;

INSERT INTO entries (session_id, seq, body)
SELECT 2, n, CASE n % 2
    WHEN 0 THEN '{"reply": {"first_op": 1, "reply": {"text": "", "blocks": null, "cut": false, "calls": [{"id": "c", "name": "bash", "arguments": "{\"command\": \"make test\"}"}], "usage": {"input": 1, "output": 1, "cache_read": 0, "cache_write": 0}}}}'
    ELSE json_build_object('result', json_build_object('text', repeat(md5(n::text) || E'\n', 60)))::text END
FROM generate_series(0, 2 * :steps - 1) n;

INSERT INTO documents SELECT 1, 'trigger', id, array_to_tsvector(ARRAY['fix', 'fail', 'test', 'module' || id]) FROM triggers;
INSERT INTO documents SELECT 1, 'ticket', id, array_to_tsvector(ARRAY['fix', 'fail', 'test', 'pass']) FROM tickets;
CREATE INDEX documents_by_word ON documents USING gin (words);

INSERT INTO usage
SELECT 1, created_at::date, count(*), 0, 600 * count(*), count(*), 500000 * count(*), 400000 * count(*),
       490000 * count(*), 400000 * count(*)
FROM tickets GROUP BY 2;
INSERT INTO usage_before
SELECT facet, name, 1, day, n, 0, 600 * n, n, 500000 * n, 400000 * n, 490000 * n, 400000 * n
FROM (SELECT facet, name, day, sum(count(*)) OVER (PARTITION BY facet, name, day = 'infinity' ORDER BY day)
                               - CASE WHEN day = 'infinity' THEN 0 ELSE count(*) END AS n
      FROM tickets, LATERAL (VALUES ('person', person), ('repo', repo)) f (facet, name),
           LATERAL (VALUES (created_at::date), ('infinity')) d (day) GROUP BY 1, 2, 3) so_far;
INSERT INTO verdicts
SELECT 1, rules[1], outcome <> 'ignored', coalesce(is_right::text, ''), count(*) FROM decisions WHERE rules <> '{}' GROUP BY 2, 3, 4;

ANALYZE;
