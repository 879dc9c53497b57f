"""A model never reaches the caller's database through the connection itself."""

import contextlib
import sqlite3

import pytest

import worldfork as wf
from worldfork import worlds

SELL = "INSERT INTO sale VALUES (1)"


@pytest.fixture
def connection():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE sale(units)")
        connection.execute(SELL)  # it is uncommitted, and stays prepared
        yield connection


@pytest.mark.parametrize(
    "use",
    [
        lambda c: c.execute(SELL),
        lambda c: c.execute("SELECT * FROM sale"),
        lambda c: c.rollback(),
        lambda c: c.commit(),
        lambda c: wf.effect(c.execute, SELL),
    ],
)
def test_using_the_connection_ends_the_inference(connection, use):
    app = worlds.World(books=worlds.Database(connection))

    def model():
        with contextlib.suppress(sqlite3.Error):
            use(connection)

    with pytest.raises(wf.ModelError, match="sqlite3 connection"):
        wf.smc(model, world=app, particles=2)
    assert connection.in_transaction
    connection.execute(SELL)
    assert connection.execute("SELECT sum(units) FROM sale").fetchone() == (2,)


@pytest.mark.parametrize("raw", [True, False])
def test_a_statement_that_the_application_has_just_run_is_refused_too(connection, raw):
    app = worlds.World(books=worlds.Database(connection))
    with worlds.canonical(app):
        (connection if raw else app.books).execute(SELL)
        with pytest.raises(wf.ModelError, match="sqlite3 connection"):
            wf.smc(lambda: connection.execute(SELL), particles=1)
    assert connection.execute("SELECT sum(units) FROM sale").fetchone() == (2,)


def test_the_applications_callbacks_hold_throughout(connection):
    traced = []
    connection.set_trace_callback(traced.append)
    connection.set_authorizer(lambda action, *_: int(action == sqlite3.SQLITE_DELETE))

    def check():
        connection.execute(SELL)
        with pytest.raises(sqlite3.DatabaseError, match="not authorized"):
            connection.execute("DELETE FROM sale")

    with worlds.canonical(worlds.World(books=worlds.Database(connection))):
        check()
    check()
    assert traced.count(SELL) == 2


def test_the_applications_open_cursors_go_on(connection):
    connection.executemany("INSERT INTO sale VALUES (?)", [(2,), (3,), (4,)])
    rows = connection.execute("SELECT units FROM sale")
    with worlds.canonical(worlds.World(books=worlds.Database(connection))):
        assert next(rows) == (1,)
        assert connection.execute("SELECT count(*) FROM sale").fetchone() == (4,)
    assert list(rows) == [(2,), (3,), (4,)]
