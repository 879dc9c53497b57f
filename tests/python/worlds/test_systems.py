"""Each system against the plain object that it stands for, along every path of a model."""

import contextlib
import copy
import random
import sqlite3

import numpy as np
import pytest

import worldfork as wf
from forking import bit, every_path
from worldfork import dist, worlds


def assert_like_plain(system, make_plain, act):
    """`act(target, generator)` changes its target at random, and returns what it saw."""

    def model():
        bits, seen = (), []
        for t in range(4):
            bits += (bit(("bit", t)),)
            seen.append(act(system, random.Random(str(bits))))
        return bits, seen

    with worlds.canonical(worlds.World(system=system)):
        outcomes = every_path(model)
    assert len(outcomes) == 16
    for bits, seen in (outcome.value for outcome in outcomes):
        plain = make_plain()
        assert seen == [act(plain, random.Random(str(bits[: t + 1]))) for t in range(4)]


def test_a_mapping_behaves_as_a_dict(forks):
    def make():
        twice = [0]
        return {"a": 1, "b": twice, "c": {"inner": twice}, ("d", 1): None, 5: [5]}

    def act(target, generator):
        seen = []
        for _ in range(6):
            key, action = generator.choice([*make(), "e", "f"]), generator.randrange(20)
            if action < 5:
                target[key] = [action]
            elif action < 8:
                seen.append(target.pop(key, "absent"))
            elif action == 8 and target:
                seen.append(target.popitem())
            elif isinstance(target.get(key), list):
                target[key].append(action)
            seen += [key in target, len(target), list(target)]
        return copy.deepcopy([seen, list(target.items()) if action % 2 else None])

    system = worlds.Mapping(make())
    assert_like_plain(system, make, act)
    assert system == make()


def random_key(generator, shape):
    def index(extent):
        return generator.choice(
            [
                generator.randrange(-extent, extent),
                np.int32(generator.randrange(extent)),
                slice(None),
                slice(None),
                slice(generator.randrange(extent), None),
                slice(None, generator.randrange(-extent, extent), generator.choice([1, 2, -1])),
                [generator.randrange(-extent, extent) for _ in range(2)],
                np.array([[0], [extent - 1]]),
                np.arange(extent) < 2,
            ]
        )

    key = [index(extent) for extent in shape]
    first = generator.randrange(len(key) + 1)
    if generator.random() < 0.4:
        key[first : generator.randrange(first, len(key) + 1)] = [...]
    elif generator.random() < 0.3:
        del key[first:]
    if generator.random() < 0.3:
        key.insert(generator.randrange(len(key) + 1), generator.choice([None, None, True]))
    return key[0] if len(key) == 1 else tuple(key)


@pytest.mark.parametrize("shape", [(), (1100,), (3, 700), (4, 3, 5)])
@pytest.mark.parametrize("dtype", [float, np.int16])
def test_an_array_takes_numpys_indices(shape, dtype):
    generator = random.Random(1)
    plain = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    system = worlds.Array(np.asfortranarray(plain).reshape(shape))
    for step in range(200):
        key = random_key(generator, shape) if step else plain % 3 == 0
        np.testing.assert_array_equal(system[key], plain[key], strict=True, err_msg=str(key))
        system[key] += step % 7
        plain[key] += step % 7
        np.testing.assert_array_equal(np.asarray(system), plain, strict=True, err_msg=str(key))


def test_arrays_fork(forks):
    def act(target, generator):
        target[random_key(generator, (3, 700))] += generator.random()
        return np.asarray(target).tobytes()

    system = worlds.Array.zeros((3, 700))
    assert_like_plain(system, lambda: np.zeros((3, 700)), act)
    assert system.live_pages == 1 and not np.any(system)


def test_an_array_refuses_what_would_be_lost():
    grid = worlds.Array(np.zeros((2, 2)))
    for part in (grid[0], np.asarray(grid)):
        with pytest.raises(ValueError, match="read-only"):
            part[1] = 1.0
    with pytest.raises(ValueError, match="read-only"):
        np.add.at(grid[0], [0], 1.0)
    with pytest.raises(IndexError, match="out of bounds"):
        grid[0, 2] = 1.0
    with pytest.raises(wf.DataError, match="objects"):
        worlds.Array([None])


def test_memory_follows_the_pages_written():
    grid = worlds.Array.zeros(2**27)
    pages = wf.shared([])

    def model():
        grid[2**26] = wf.sample("x", dist.Normal(0.0, 1.0))
        wf.factor("wait", 0.0, barrier=True)
        wf.effect(lambda: pages.append(grid.live_pages))

    wf.smc(model, particles=50, world=worlds.World(grid=grid))
    assert max(pages) == 51 and grid.live_pages == 1


def shop():
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.executescript("""
        PRAGMA foreign_keys = ON;
        CREATE TABLE item(id INTEGER PRIMARY KEY, name UNIQUE, count);
        CREATE TABLE sale(item REFERENCES item ON DELETE CASCADE);
        INSERT INTO item VALUES (1, 0, 5), (2, 1, 5);
    """)
    return connection


def test_a_database_behaves_as_a_connection(forks):
    statements = [
        "INSERT INTO item(name, count) VALUES (?, 1) RETURNING id",
        "INSERT OR ROLLBACK INTO item(name, count) VALUES (?, 2)",
        "-- a sale\ninsert into sale values (?)",
        "WITH k(n) AS (VALUES (?)) UPDATE item SET count = count + (SELECT n FROM k)",
        "DELETE FROM item WHERE name = ?",
        "CREATE TABLE IF NOT EXISTS extra AS SELECT count + ? FROM item",
    ]

    def act(target, generator):
        seen = []
        for _ in range(4):
            with contextlib.suppress(sqlite3.IntegrityError):
                rows = target.execute(generator.choice(statements), [generator.randrange(4)])
                seen.append(rows.fetchall())
        tables = [name for (name,) in target.execute("SELECT tbl_name FROM sqlite_master")]
        return seen, [target.execute(f"SELECT * FROM {name}").fetchall() for name in tables]

    connection = shop()
    assert_like_plain(worlds.Database(connection), shop, act)
    assert list(connection.iterdump()) == list(shop().iterdump())


def test_a_file_with_a_log_and_uncommitted_changes(tmp_path):
    db = worlds.Database(tmp_path / "shop.db")
    app = worlds.World(db=db)
    wf.exact(lambda: db.execute("CREATE TABLE sale(n)").rowcount, world=app)
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("CREATE TABLE sale(n, day DEFAULT CURRENT_TIMESTAMP)")
    db.execute("INSERT INTO sale(n) VALUES (1)")
    db.state.row_factory = sqlite3.Row

    def model():
        db.executemany("INSERT INTO sale(n) VALUES (?)", ((n,) for n in (2, 3)))
        row = db.execute("SELECT sum(n) AS total, max(day) = datetime('now') FROM sale").fetchone()
        db.commit()
        np.testing.assert_(
            tuple(row) == (6, 1) and db.execute("INSERT INTO sale(n) VALUES (4)").lastrowid == 4
        )
        return db

    with worlds.canonical(app):
        writes = wf.savepoint.simulate(model).value
    assert db.state.in_transaction and db.execute("SELECT count(*) FROM sale").fetchone()[0] == 1
    for sql, parameters in writes:
        db.execute(sql, parameters)
    assert [row["n"] for row in db.execute("SELECT n FROM sale")] == [1, 2, 3, 4]
    db.state.close()


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("COMMIT", "one transaction"),
        ("/* select */ ATTACH ':memory:' AS other", "cannot run"),
        ("UPDATE item SET count = random()", r"random\(\)"),
    ],
)
def test_sql_that_could_escape_or_differ_is_refused(sql, words):
    app = worlds.World(db=worlds.Database(shop()))
    with pytest.raises(wf.ModelError, match=words):
        wf.smc(lambda: app.db.execute(sql), world=app)


def test_a_database_takes_numpy_numbers_as_numbers():
    db = worlds.Database(connection := sqlite3.connect(":memory:"))
    db.execute("CREATE TABLE t(k)")

    def model():
        counts = wf.sample("counts", dist.Poisson(3.0), shape=3)
        db.execute("INSERT INTO t VALUES (?)", (counts[0],))
        db.execute("INSERT INTO t VALUES (:k)", {"k": counts[1]})
        db.executemany("INSERT INTO t VALUES (?)", counts[2:, None])
        return db.execute("SELECT k FROM t").fetchmany(3) == [(k,) for k in counts.tolist()]

    assert all(wf.smc(model, world=worlds.World(db=db), particles=3).returns)
    connection.close()
