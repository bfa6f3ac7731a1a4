"""Answers a question from a SQLite file, by a vote on what the model's queries return.

Nothing knows the right answer. Give your own question and `--database`, and `--html` with a file's
name for a picture of the forks. The file is opened for reading only.
"""

import argparse
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from backtrail.graphs import create_gcot
from backtrail.llm_backends import TransformersBackend
from backtrail.views import show

SHOP = """CREATE TABLE customers (id INTEGER, full_name TEXT, address TEXT, city TEXT);
CREATE TABLE products (id INTEGER, title TEXT, category TEXT, unit_price REAL);
CREATE TABLE orders (id INTEGER, customer_id INTEGER, product_id INTEGER, quantity INTEGER);
INSERT INTO customers VALUES (1, 'Ada Rossi', '4 Via Po', 'Rome'),
    (2, 'Ben Hale', '9 Mill Lane', 'Leeds'), (3, 'Cleo Neri', '2 Via Appia', 'Rome');
INSERT INTO products VALUES (1, 'Kettle', 'Kitchen', 30), (2, 'Lamp', 'Home', 45),
    (3, 'Mug', 'Kitchen', 6), (4, 'Rug', 'Home', 80);
INSERT INTO orders VALUES (1, 1, 1, 1), (2, 1, 3, 4), (3, 2, 2, 1), (4, 3, 3, 2), (5, 2, 4, 1);"""
QUESTION = "How many different products did customers in Rome order?"
SECONDS, MOST_ROWS, MOST_BYTES = 2, 10_000, 10**7
READING = {
    *(sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
}


def rows_of(file: Path, query: str) -> list[tuple[object, ...]] | Exception:
    """Runs a query that may only read, and not for long. Returns its rows, or its error."""
    with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as database:
        deadline = time.thread_time() + SECONDS
        database.set_progress_handler(lambda: time.thread_time() > deadline, 10_000)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MOST_BYTES)
        # A connection that is read-only could still ATTACH or VACUUM INTO another file.
        database.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY
        )
        try:
            return database.execute(query).fetchmany(MOST_ROWS)
        except (sqlite3.Error, ValueError) as error:
            return error


def prompt_for(file: Path, question: str) -> str:
    tables = rows_of(file, "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view')")
    if isinstance(tables, Exception) or not tables:
        raise SystemExit(f"{file} has no tables to read: {tables or 'it is empty'}.")
    schema = "\n".join(f"{sql};" for (sql,) in tables)
    return f"{schema}\n\nWrite one SQLite query. {question}"


def one_line(text: str) -> str:
    """Keeps a model's text from moving the terminal's cursor."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


def ask(file: Path, question: str, html: Path | None) -> None:
    prompt = prompt_for(file, question)
    graph = create_gcot(TransformersBackend(), execute=lambda _, query: rows_of(file, query))
    result = graph.invoke({"question": prompt})
    print(question)
    for name, path in (
        ("greedy", result["paths"][0]),
        ("vote", result["paths"][result["best_path"]]),
    ):
        outcome = rows_of(file, path["answer"]) if path["answer"] else "There is no query."
        print(f"{name:7} {one_line(path['answer'])}\n{'':7} {one_line(str(outcome))}")
    print(f"{len(result['paths'])} queries were tried. Confidence: {result['confidence']:.1f}")
    if html:
        show(result).save(html)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--database", type=Path, help="By default, a small shop's.")
    parser.add_argument("--html", type=Path)
    args = parser.parse_args()
    if args.database and not args.database.is_file():
        parser.error(f"{args.database} is not a file.")
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(shop := Path(folder, "shop.db"))) as made:
            made.executescript(SHOP)
        ask(args.database or shop, args.question, args.html)
