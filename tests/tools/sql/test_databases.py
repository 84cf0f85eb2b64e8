"""What the model can and cannot do, on SQLite and on Postgres."""

import shutil
import tempfile
from pathlib import Path

import pytest

from mas_runtime import SetupError
from tests.support import postgres
from tests.support.project import free_port
from tests.support.web import ask
from tests.tools.sql.parts import JARS, THREE_ROWS, run, sqlite, with_sql

EVERYTHING = "select * from jars order by id"
ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select {} from n"


@pytest.fixture(scope="module")
def server():
    with postgres.postgres_server() as url:
        postgres.execute(url, "create role clerk login; grant pg_write_server_files to clerk")
        yield url


def on_postgres(server, role, more=""):
    """The URL for the role, and the superuser's."""
    url = postgres.new_database(server)
    postgres.execute(url, f"grant all on schema public to clerk; set role clerk; {JARS} reset role; {more}")
    return url.replace("mas@", f"{role}@"), url


@pytest.fixture(params=["sqlite", "postgres", "postgres as a superuser"])
def database(request, inside):
    """The params that name a database with three jars."""
    if request.param == "sqlite":
        return {"path": sqlite(inside.root / "a #1?.db").name}
    return {"url": on_postgres(request.getfixturevalue("server"), "mas" if "super" in request.param else "clerk")[0]}


@pytest.fixture
def open_folder():
    """A folder in which the Postgres server could write."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder)


def test_reading(inside, database):
    with_sql(inside, **database)
    schema, *results = ask(inside, ("sql_schema", {}), ("sql", {"query": EVERYTHING}))
    assert "jars" in schema and "kind text" in schema and results == [THREE_ROWS]
    commented, twice, none, wrong, plan, empty, nul = run(
        inside,
        f"-- all of them; really\n/* yes */ {EVERYTHING}; -- done",
        "select 'a;%s é' as x, 1.5 as x",
        "select * from jars where id > 9",
        "select kynd from jars",
        "explain select * from jars",
        " ; ",
        "select 1\0, 2",
    )
    assert (commented, twice) == (THREE_ROWS, '["x", "x"]\n["a;%s é", 1.5]') and none.endswith("No rows.")
    assert wrong.startswith("Error: ") and "kynd" in wrong and not plan.startswith("Error")
    assert "must be an SQL statement" in empty and "NUL" in nul


def test_nothing_is_written_without_write(inside, database):
    with_sql(inside, **database)
    refused = run(
        inside,
        "delete from jars",
        "select 1; delete from jars",
        "commit; delete from jars",
        "explain select 1; commit; delete from jars",
        "with x as (select 1) delete from jars",
        "with x as (delete from jars returning *) select * from x",
        "/* /* */ */ delete from jars",
        "update jars set kind = 'x' returning *",
        "create temp table more(a int)",
        "drop table jars",
    )
    assert [each for each in refused if not each.startswith("Error: ")] == []
    assert "read-only" in refused[0] and "one statement at a time" in refused[1]
    assert run(inside, EVERYTHING) == [THREE_ROWS]


def test_a_write_is_committed_whole_or_not_at_all(inside, database):
    with_sql(inside, write=True, max_rows=1, **database)
    two, clash, begin, changed, made, left = run(
        inside,
        "delete from jars; select 1",
        "insert into jars values (7, 'new'), (1, 'again')",
        "begin",
        "update jars set kind = 'plum' returning kind",
        "create table lids(size int)",
        "select count(*) as plums, (select count(*) from jars) as jars, (select count(*) from lids) as lids from jars where kind = 'plum'",
    )
    assert "one statement at a time" in two and "unique" in clash.lower() and "not allowed" in begin
    assert changed.startswith('["kind"]\n["plum"]\nThese are the first 1 rows') and "Rows changed: 3" in changed
    assert made.startswith("Done") and left == '["plums", "jars", "lids"]\n[3, 3, 0]'


def test_rows_values_and_time_are_limited(inside, database):
    with_sql(inside, timeout=0.3, max_rows=3, **database)
    exact, endless, long = run(inside, EVERYTHING, ENDLESS.format("i"), f"select '{'x' * 12_000}'")
    assert exact == THREE_ROWS and endless.startswith('["i"]\n[1]\n[2]\n[3]\nThese are the first 3 rows')
    assert long.endswith("(cut; 12,002 characters in all)]") and len(long) < 23_000
    with_sql(inside, timeout=0.3, write=True, **database)
    slow, after = run(inside, f"delete from jars where id < ({ENDLESS.format('count(*)')})", EVERYTHING)
    assert "timed out after 0.3 s, and changed nothing" in slow and after == THREE_ROWS


@pytest.mark.parametrize("write", [False, True])
def test_sqlite_reaches_no_other_file_and_keeps_its_settings(inside, write):
    path, other = sqlite(inside.root / "ops.db"), sqlite(inside.root / "other.db")
    before = path.read_bytes(), sorted(inside.root.glob("*.db*"))
    with_sql(inside, path="ops.db", write=write)
    refused = run(
        inside,
        f"attach '{other}' as other",
        f"attach '{inside.root}/new.db' as new",
        f"vacuum into '{inside.root}/copy.db'",
        "pragma journal_mode = wal",
        "pragma query_only = off",
        "pragma user_version = 7",
        "pragma writable_schema = on",
        "select load_extension('nothing')",
        "select zeroblob(20000000)",
        "select ?",
    )
    assert [each for each in refused if not each.startswith("Error: ")] == []
    assert (path.read_bytes(), sorted(inside.root.glob("*.db*"))) == before
    assert "kind" in run(inside, "pragma table_info(jars)")[0]


def test_sqlite_as_applications_leave_it(inside):
    tables = """pragma journal_mode = wal; create virtual table notes using fts5(body); insert into notes values ('ripe figs');
        create table odd(a); insert into odd values (x'00ff'), (zeroblob(99)); create table latin(a);
        insert into latin values (cast(x'e9' as text));"""
    sqlite(inside.root / "ops.db", tables)
    with_sql(inside, path="ops.db")
    found, blobs, latin = run(inside, "select * from notes('figs')", "select * from odd", "select * from latin")
    assert "ripe figs" in found and blobs == '["a"]\n["x\'00ff\'"]\n["(99 bytes of binary data)"]' and "utf-8" in latin
    assert "notes_idx" not in ask(inside, ("sql_schema", {}))[0]
    inside.write("ops.db", "id,kind\n" * 100)
    assert "not a database" in run(inside, "select * from odd")[0]


@pytest.mark.parametrize("role", ["clerk", "mas"])
def test_postgres_stays_read_only_whatever_a_query_calls(inside, server, open_folder, role):
    functions = """create sequence tickets; grant all on tickets to clerk;
        create function empty() returns void language sql security definer as 'delete from jars';"""
    url, admin = on_postgres(server, role, functions)
    with_sql(inside, url=url)
    export = f"lo_export(lo_from_bytea(0, 'x'), '{open_folder}/b')"
    refused = run(
        inside,
        "set transaction read write",
        "select set_config('transaction_read_only', 'off', true), empty()",
        "select empty()",
        "select nextval('tickets')",
        "select * into copied from jars",
        "explain analyze delete from jars",
        f"copy jars to '{open_folder}/a'",
        f"/* /* */ */ copy jars to '{open_folder}/a'",
        f"do $$ begin copy jars to '{open_folder}/a'; end $$",
        f"select {export}",
        "select pg_read_file('PG_VERSION')",
        "select pg_create_physical_replication_slot('slot')",
        "select set_config('role', 'mas', true), query_to_xml($$select pg_read_file('PG_VERSION')$$, true, true, '')",
    )
    assert [each for each in refused if not each.startswith("Error: ")] == []
    run(inside, "explain analyze create table made as select 1", "select pg_advisory_lock(1)")
    left = "select (select count(*) from jars), to_regclass('made'), nextval('tickets'), (select count(*) from pg_proc where proname = 'mas_read')"
    assert postgres.execute(admin, left) == [(3, None, 1, 0)] and not list(open_folder.iterdir())


def test_postgres_with_write_runs_a_function_for_every_row_and_copies_nothing(inside, server, open_folder):
    url, admin = on_postgres(server, "mas", "create sequence tickets")
    with_sql(inside, url=url, write=True, max_rows=1)
    copy = f"copy jars to '{open_folder}/a' -- insert"
    _, *refused = run(inside, "select nextval('tickets') from jars", copy, f"/* /* */ */ {copy}")
    assert all(each.startswith("Error") for each in refused) and not list(open_folder.iterdir())
    assert postgres.execute(admin, "select last_value from tickets") == [(3,)]


def test_postgres_shows_what_the_role_may_read(inside, server):
    more = """create table wages(eur int); create type mood as enum ('ripe', 'raw'); alter table jars add state mood;
        comment on column jars.kind is 'The fruit'"""
    with_sql(inside, url=on_postgres(server, "clerk", more)[0])
    (schema,) = ask(inside, ("sql_schema", {}))
    assert schema == (
        "TABLE jars (\n  id integer NOT NULL,\n  kind text /* The fruit */,\n  state mood ('ripe', 'raw'),\n  PRIMARY KEY (id)\n);"
    )
    values, denied = run(inside, "select 0.10 + 12345678901234567890, 'infinity'::date, '{1,2}'::int[]", "table wages")
    assert values.endswith('\n[12345678901234567890.10, "infinity", [1, 2]]') and "permission denied" in denied


def test_a_password_is_never_stored_or_shown(inside, server, monkeypatch):
    url = on_postgres(server, "clerk")[0].replace("clerk@", "clerk:dummy-pass-5521@")
    with_sql(inside, url=url.replace("postgresql:", "postgresql+psycopg2:"))
    assert ask(inside, ("sql", {"query": EVERYTHING}), session="s") == [THREE_ROWS]
    assert "dummy-pass" not in inside.run("explain", "agent.yaml").both and b"dummy-pass" not in inside.stored()
    with_sql(inside, url="env:DATABASE_URL")
    with pytest.raises(SetupError, match=r"agent.yaml:9:.*DATABASE_URL, which is not set"):
        run(inside, EVERYTHING)
    for wrong in ("mysql://a:dummy-pass-5521@localhost/x", "postgresql://a:x@dummy-pass-5521@127.0.0.1/x"):
        monkeypatch.setenv("DATABASE_URL", wrong)
        with pytest.raises(SetupError, match="is not one such as") as caught:
            run(inside, EVERYTHING)
        assert "dummy-pass" not in str(caught.value)


def test_a_server_that_is_down_is_reported_to_the_model(inside):
    with_sql(inside, url=f"postgresql://clerk@127.0.0.1:{free_port()}/ops")
    assert "cannot connect to the database" in run(inside, "select 1")[0]
