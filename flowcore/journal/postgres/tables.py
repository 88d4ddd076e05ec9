"""A journal's tables in PostgreSQL, in a schema of their own, and the checks that the server makes for a writer.

Beside the tables of `database`, `leases` has a row for each run that has an owner.
"""

import re

from flowcore.core import JournalError
from flowcore.journal.database import Connection, Database
from flowcore.journal.files import newer
from flowcore.journal.forms import FORMAT
from flowcore.journal.runs import migration

# The SQLSTATEs that the functions raise.
DISPLACED, WRITTEN, FORGOTTEN = "FC001", "FC002", "FC003"

_TABLES = f"""
CREATE TABLE runs (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text NOT NULL UNIQUE, thread text, status text NOT NULL,
    closed integer NOT NULL, flow text NOT NULL, meta text NOT NULL, started double precision NOT NULL,
    ended double precision
);
CREATE INDEX ON runs (thread, number) WHERE thread IS NOT NULL;
CREATE INDEX ON runs (status, number) WHERE status <> 'done';
CREATE TABLE batches (key bigint PRIMARY KEY, text text NOT NULL);
CREATE TABLE blobs (name text COLLATE "C" PRIMARY KEY, uses bigint NOT NULL, text text NOT NULL) WITH (fillfactor = 90);
CREATE TABLE leases (
    number bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE, token text NOT NULL, term interval NOT NULL,
    renewed timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (fillfactor = 50);

-- Nobody could renew while the server was down, so a restart gives every lease a whole term.
CREATE FUNCTION live(lease leases) RETURNS boolean LANGUAGE sql STABLE
    AS 'SELECT greatest(lease.renewed, pg_postmaster_start_time()) + lease.term > now()';

-- The lock holds off whoever would delete the lease, but not its heartbeat.
CREATE FUNCTION fence(run bigint, held text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    PERFORM FROM leases WHERE number = run AND token = held FOR KEY SHARE;
    IF NOT FOUND THEN RAISE SQLSTATE '{DISPLACED}'; END IF;
END $$;

CREATE FUNCTION append(place bigint, entries text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    IF place & 4294967295 > 0 AND NOT EXISTS (SELECT FROM batches WHERE key = place - 1) THEN
        RAISE SQLSTATE '{FORGOTTEN}';
    END IF;
    INSERT INTO batches VALUES (place, entries) ON CONFLICT DO NOTHING;
    IF FOUND THEN RETURN; END IF;
    IF EXISTS (SELECT FROM batches WHERE key = place AND text = entries) THEN RAISE SQLSTATE '{WRITTEN}'; END IF;
    RAISE SQLSTATE '{DISPLACED}';
END $$;

-- Change the counts of blobs, which come sorted so that no two callers wait for each other. A blob with a text is to
-- be new, one with an empty text is to go, and any other is to stay. If that is not so, the caller must plan again.
CREATE FUNCTION recount(names text[], changes bigint[], texts text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    blob record;
BEGIN
    FOR blob IN SELECT * FROM unnest(names, changes, texts) AS planned (name, change, text) LOOP
        IF blob.text IS NULL THEN
            UPDATE blobs SET uses = uses + blob.change WHERE name = blob.name AND uses + blob.change > 0;
        ELSIF blob.text = '' THEN
            DELETE FROM blobs WHERE name = blob.name AND uses + blob.change <= 0;
        ELSE
            INSERT INTO blobs VALUES (blob.name, blob.change, blob.text) ON CONFLICT DO NOTHING;
        END IF;
        IF NOT FOUND THEN RAISE serialization_failure USING MESSAGE = 'shared content changed meanwhile'; END IF;
    END LOOP;
END $$
"""

# A new journal is made as one of format 1 and then changed, so that it is the same as one that was migrated.
_FROM_FORMAT_1 = f"""
ALTER TABLE runs {", ".join(f"ADD COLUMN {column}" for column in migration.COLUMNS)};
{";".join(migration.ADDITIONS)};
CREATE TABLE labels (label text COLLATE "C", number bigint, PRIMARY KEY (label, number));
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '{migration.REFUSAL}'; END $$;
CREATE TRIGGER no_old_writes BEFORE INSERT ON batches FOR EACH ROW WHEN (starts_with(NEW.text, '[{{'))
    EXECUTE FUNCTION refuse();
CREATE TRIGGER no_old_deletions BEFORE DELETE ON runs FOR EACH ROW WHEN (OLD.status <> 'deleted')
    EXECUTE FUNCTION refuse();
COMMENT ON TABLE runs IS 'flowcore journal, format {FORMAT}'
"""
# Whoever could use the journal can use its new tables, whichever role made them.
_SAME_RIGHTS = """
DO $$ DECLARE
    runs record; added regclass; given record;
BEGIN
    SELECT * INTO runs FROM pg_class WHERE oid = 'runs'::regclass;
    FOREACH added IN ARRAY ARRAY['labels', 'orders', 'pieces'] LOOP
        EXECUTE format('ALTER TABLE %s OWNER TO %s', added, runs.relowner::regrole);
        FOR given IN SELECT * FROM aclexplode(runs.relacl) LOOP
            EXECUTE format('GRANT %s ON %s TO %s', given.privilege_type, added,
                CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
        END LOOP;
    END LOOP;
END $$
"""
_MAY_MIGRATE = """
SELECT pg_has_role(relowner, 'USAGE'), relowner::regrole::text FROM pg_class WHERE oid = 'runs'::regclass
"""
_OWNED = "SELECT id FROM runs JOIN leases USING (number) WHERE live(leases)"

_STATE = """
SELECT current_setting('server_encoding'), space.oid IS NOT NULL, count(class.oid),
       max(obj_description(class.oid, 'pg_class')) FILTER (WHERE relname = 'runs')
FROM (SELECT) AS one LEFT JOIN pg_namespace AS space ON nspname = ?
LEFT JOIN pg_class AS class ON relnamespace = space.oid
GROUP BY space.oid
"""


def prepare(db: Connection, name: str, schema: str) -> None:
    """Make the tables, unless they are there."""
    if not _is_blank(db, name, schema)[0]:
        return
    db.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
    db.execute("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (f"{schema} tables",))
    blank, exists = _is_blank(db, name, schema)
    if not exists:
        db.execute(f'CREATE SCHEMA "{schema}"')
    if blank:
        db.execute(f'SET LOCAL search_path = "{schema}"')
        db.execute(_TABLES)
        db.execute(_FROM_FORMAT_1)


def format_of(db: Connection) -> int:
    """The version of the tables that `db` has on its path."""
    [(comment,)] = db.execute("SELECT obj_description('runs'::regclass, 'pg_class')").fetchall()
    return int(comment.rpartition(" ")[2])


def migrate(database: Database, db: Connection) -> None:
    """Bring the tables to today's format. Two processes may do so at once."""
    database.exclude(db, "format")
    if format_of(db) < FORMAT:
        [(allowed, owner)] = db.execute(_MAY_MIGRATE).fetchall()
        if not allowed:
            raise JournalError(
                f"{database.name} has format 1, which the first write changes, and only the role {owner} may change "
                "its tables. Make one write as that role, such as: flowcore delete --before 2000-01-01"
            )
        # The first look takes no lock, so a refusal does not hold up the processes that are the reason for it.
        migration.refuse_if_owned(database, (row[0] for row in db.execute(_OWNED).fetchall()))
        db.execute("LOCK TABLE runs, leases, batches")
        migration.refuse_if_owned(database, (row[0] for row in db.execute(_OWNED).fetchall()))
        db.execute(_FROM_FORMAT_1)
        db.execute(_SAME_RIGHTS)
        migration.fill(db)


def _is_blank(db: Connection, name: str, schema: str) -> tuple[bool, bool]:
    """And whether the schema exists."""
    [(encoding, exists, relations, comment)] = db.execute(_STATE, (schema,)).fetchall()
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise JournalError(f"{name} has the encoding {encoding}, which cannot hold all text. Use a database in UTF8.")
    mark = re.fullmatch(r"flowcore journal, format (\d+)", comment or "")
    if relations and not mark:
        raise JournalError(
            f"The schema {schema!r} of {name} has some other program's tables. Add ?schema=ANOTHER to the URL."
        )
    if mark and int(mark[1]) > FORMAT:
        raise newer(name, int(mark[1]))
    return not relations, exists
