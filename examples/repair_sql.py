"""RecRoll repairs an SQL query, with SQLite's own error as its only guide.

The model's query runs in a limited subprocess, on an empty database. Give a question to ask your
own, and `--html` with a file's name for a picture of the kept and replaced code.
"""

import argparse
import runpy
from pathlib import Path

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import TransformersBackend
from backtrail.nodes import Attempt
from backtrail.views import show

SCHEMA = """CREATE TABLE customers (id INTEGER, full_name TEXT, city TEXT);
CREATE TABLE products (id INTEGER, title TEXT, category TEXT, unit_price REAL);
CREATE TABLE orders (id INTEGER, customer_id INTEGER, product_id INTEGER, quantity INTEGER, \
placed_on DATE);"""
QUESTION = "How many different products did customers in Rome order?"
run_sql = runpy.run_path(str(Path(__file__).with_name("limited.py")))["run_sql"]


def check(attempt: Attempt) -> tuple[bool, str]:
    _, error = run_sql(SCHEMA, attempt.answer)
    return not error, error


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--html", type=Path)
    args = parser.parse_args()
    backend = TransformersBackend("ibm-granite/granite-4.0-350m")
    graph = create_recroll(backend, RecRollSettings(answer_format="code"), verifier=check)
    result = graph.invoke({"question": f"{SCHEMA}\n\nWrite one SQLite query. {args.question}"})
    print(args.question)
    for played in result["rounds"]:
        print(f"{played.get('move', 'greedy'):8} {' '.join(played['answer'].split())}")
        print(f"{'':8} {played['verdict']['message'] or 'It runs.'}")
    if args.html:
        show(result).save(args.html)
