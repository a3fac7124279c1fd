ALTER TABLE triggers ADD said_at timestamptz; -- by the clock of a service that may deliver out of order
ALTER TABLE triggers ADD target jsonb; -- the repository, branch or pull request that an API event is about

ALTER TABLE posts ADD addressee text; -- the source and account of the person whom it answers
ALTER TABLE posts ADD is_handed_over boolean NOT NULL DEFAULT false; -- to a service that cannot be asked if it has it
CREATE INDEX posts_by_addressee ON posts (addressee, due_at) WHERE addressee IS NOT NULL;

CREATE INDEX assignments_by_branch ON assignments (branch);

-- Whether a target's `repo` is a repository's name, or the end of its `host/path`.
CREATE FUNCTION names_repo(target text, name text, remote text) RETURNS boolean LANGUAGE sql IMMUTABLE
    AS $$SELECT target = lower(name) OR right('/' || lower(remote), length(target) + 1) = '/' || target$$;
