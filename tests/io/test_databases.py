"""Files are filled in a copy, and a table at a URL into a new one. PostgreSQL is started here."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
import sqlalchemy as sa

from kernfill.cli import main
from kernfill.errors import InputError
from kernfill.io import ReadOptions, read_sheet
from kernfill.io.databases.addresses import hidden
from tests.io.sheets import fill_of, first_values, notable, table
from tests.samples import survey

PASSWORD = "s3cr3t-w0rd"


def test_sqlite_fills_what_its_constraints_allow_and_fires_no_trigger(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "lab.db")) as database:
        database.executescript(
            """PRAGMA journal_mode = WAL;
            CREATE TABLE sites (id INTEGER PRIMARY KEY, updates); INSERT INTO sites VALUES (10, 0);
            CREATE TABLE "a ""b" (id TEXT PRIMARY KEY, "x;" REAL, code UNIQUE, day DATE,
                site REFERENCES sites, twice AS (2 * "x;")) WITHOUT ROWID;
            CREATE TRIGGER t AFTER UPDATE ON "a ""b" BEGIN UPDATE sites SET updates = 1; END;
            INSERT INTO "a ""b" VALUES ('p', 1.5, 7, '2024-03-14', 10),
                ('q', NULL, NULL, NULL, NULL);
            """
        )
        with pytest.raises(InputError, match="several tables: give --table one of"):
            read_sheet(path)
        sheet = read_sheet(path, ReadOptions(table='A "b'))  # while its rows are in the log
    assert sheet.columns[4].holds == "text"
    (copy := tmp_path / "copy.db").write_bytes(sheet.filled(first_values(sheet)))
    assert "code: 1 gap stayed empty" in notable(sheet)
    with closing(sqlite3.connect(copy)) as database:
        rows = database.execute('SELECT * FROM "a ""b", sites').fetchall()
        assert rows[1] == ("q", 1.5, None, "2024-03-14", 10, 3, 10, 0)
        assert database.execute("SELECT 1 FROM sqlite_master WHERE name = 't'").fetchall()


def test_duckdb_keeps_its_types_and_other_tables(tmp_path):
    with duckdb.connect(path := tmp_path / "lab.duckdb") as database:
        database.execute(
            """CREATE TABLE other AS SELECT 5; CREATE SCHEMA s;
            CREATE TABLE s.t (big HUGEINT, x DECIMAL(4, 1), e ENUM ('a', 'b'), "at" TIMESTAMP,
                u INT UNIQUE, l INT[], twice AS (2 * x));
            INSERT INTO s.t VALUES (NULL, NULL, NULL, NULL, NULL, NULL),
                (3, 1.5, 'b', '2024-03-14 12:00', 1, [1])"""
        )
    sheet = read_sheet(path, ReadOptions(table="s.t"))
    (copy := tmp_path / "copy.duckdb").write_bytes(sheet.filled(first_values(sheet)))
    with duckdb.connect(copy) as database:
        filled, observed = database.sql("FROM s.t").fetchall()
        assert filled == (*observed[:4], None, None, 3)
        assert database.sql("FROM other").fetchall() == [(5,)]


@pytest.fixture(scope="module")
def postgres():
    programs = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    if not any(programs):
        pytest.skip("PostgreSQL is not installed")
    initdb = Path(next(filter(None, programs))).resolve()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(folder, user)
        Path(folder, "word").write_text(PASSWORD)

        def run(program, *arguments):
            command = [initdb.with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "me", "-A", "password", "--pwfile", "word", "-N", "-E", "UTF8")
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            yield f"postgresql+psycopg://me:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "postgres":
        address = request.getfixturevalue("postgres")
        ask(address, "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
        return address
    (tmp_path / "lab.db").touch()
    return f"sqlite:///{tmp_path}/lab.db"


def ask(url, *statements):
    with sa.create_engine(url, poolclass=sa.pool.NullPool).begin() as connection:
        results = [connection.execute(sa.text(statement)) for statement in statements]
        return results[-1].all() if results[-1].returns_rows else None


def tables(url):
    return sorted(sa.inspect(sa.create_engine(url, poolclass=sa.pool.NullPool)).get_table_names())


def test_a_new_table_has_the_same_rows_and_types(url):
    ask(
        url,
        'CREATE TABLE "a b" (big BIGINT, "x%; y" NUMERIC(5, 2), day DATE, land VARCHAR(9))',
        """INSERT INTO "a b" VALUES (9007199254740993, 1.25, '2024-03-14', 'O''Hara'),
            (5, NULL, NULL, NULL), (4, 2.5, '9999-12-31', 'NA')""",
    )
    sheet = read_sheet(url)
    assert table(sheet)["land"] == ["O'Hara", None, "NA"] and PASSWORD not in sheet.source
    sheet.filled(first_values(sheet))("new one")
    old, new = (ask(url, f'SELECT * FROM "{name}"') for name in ("a b", "new one"))
    assert new == [old[0], (5, *old[0][1:]), old[2]] and old[1] == (5, None, None, None)
    inspector = sa.inspect(sa.create_engine(url, poolclass=sa.pool.NullPool))
    types = ([str(own["type"]) for own in inspector.get_columns(name)] for name in tables(url))
    assert next(types) == next(types)


def test_a_table_that_changes_meanwhile_leaves_no_new_one(url):
    ask(url, "CREATE TABLE t (a INT, b INT)", "INSERT INTO t VALUES (1, 2), (3, NULL)")
    sheet = read_sheet(url)
    ask(url, "UPDATE t SET a = a + 1")
    with pytest.raises(InputError, match="would change column 'a'"):
        sheet.filled([fill_of(sheet, 1, 4)])("new")
    assert tables(url) == ["t"]


def test_the_command_streams_a_table_and_shows_no_password(url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = survey(80)[1].round(2)
    frame.to_sql("survey", sa.create_engine(url, poolclass=sa.pool.NullPool), index=False)
    common = [url, "--table", "survey"]
    assert main(["fit", *common, "--effort", "quick", "--report", "r.html"]) == 0
    monkeypatch.setattr("kernfill.cli.streaming._MEMORY_A_CELL", 10**9)
    monkeypatch.setattr("kernfill.cli.streaming._CHUNK_ROWS", (30, 30))
    fill = ["fill", *common, "--model", "table.kf", "--cells", "cells.csv"]
    assert main(fill) == 0 and main(fill) == 2 and main([*fill, url]) == 2
    rows = ask(url, "SELECT * FROM survey_filled")
    assert len(rows) == len(frame) and not any(None in row for row in rows)
    printed = capsys.readouterr()
    assert "in 80 rows: survey_filled" in printed.err and "never overwritten" in printed.err
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert PASSWORD not in printed.out + printed.err and PASSWORD.encode() not in written


def test_a_wrong_password_is_not_repeated(postgres):
    with pytest.raises(InputError, match="password authentication failed") as caught:
        read_sheet(postgres.replace(PASSWORD, "wr0ng"))
    assert "wr0ng" not in str(caught.value) and caught.value.__context__ is None


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("xy+z://me:a@b:c/d@host/db", "xy+z://me:***@host/db"),
        ("xy://host/db?user=me&password=abc&ssl=1", "xy://host/db?user=me&password=***&ssl=1"),
        ("xy://me@host:5/db", "xy://me@host:5/db"),
    ],
)
def test_secrets_are_hidden_wherever_they_stand(given, shown):
    assert hidden(given) == shown
