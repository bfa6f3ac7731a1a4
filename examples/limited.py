"""Runs code that a model wrote in a subprocess, with limits on time, memory and files.

The limits stop accidents. They are no sandbox: the code can still read files and use the network.
"""

import json
import subprocess
import sys
import tempfile

_LIMITS = """import resource as r
for limit, most in [(r.RLIMIT_CPU, 2), (r.RLIMIT_FSIZE, 0), (r.RLIMIT_NPROC, 0)]:
    r.setrlimit(limit, (most, most))
if __import__("sys").platform == "linux":
    r.setrlimit(r.RLIMIT_AS, (2**29, 2**29))
__import__("runpy").run_path("main.py", run_name="checked")"""
_QUERY = """import json, sqlite3
database = sqlite3.connect(":memory:")
database.executescript({!r})
database.execute("PRAGMA query_only = ON")
print(json.dumps(database.execute({!r}).fetchmany(1000), default=repr))"""


def run_python(source: str) -> tuple[str, str]:
    """Returns what the program printed, and its traceback if it failed."""
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/main.py", "w", encoding="utf-8") as file:
            file.write(source)
        command = [sys.executable, "-I", "-S", "-c", _LIMITS]
        options = {"capture_output": True, "text": True, "errors": "replace", "timeout": 30}
        try:
            done = subprocess.run(command, cwd=folder, env={}, input="", **options)
        except subprocess.TimeoutExpired:
            return "", "It took too long."
    if done.returncode < 0:
        return "", "It took too long."
    start = max(0, done.stderr.find('  File "main.py"'))
    return done.stdout, (done.stderr[start:].rstrip() or "It exited.") if done.returncode else ""


def run_sql(script: str, query: str) -> tuple[list[list[object]], str]:
    """Makes a database by `script`, and returns the rows of `query` and any error of SQLite's."""
    rows, error = run_python(_QUERY.format(script, query))
    return ([], error.rpartition("Error: ")[2]) if error else (json.loads(rows), "")
