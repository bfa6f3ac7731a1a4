"""The command as a process, installed as users install it."""

import json
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.kernels import OWN_BUILDS
from support.models import SMOL

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path / "checkout"
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "*.so")
    shutil.copytree(ROOT, folder, ignore=unwanted)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test", cwd=folder)
    return folder


@pytest.mark.parametrize(("source", "has_compiler"), [("wheel", True), ("git", False)])
def test_installed_beside_a_users_own_modules(
    checkout, tmp_path, source, has_compiler, monkeypatch
):
    if not has_compiler:
        monkeypatch.setenv("CC", "no-such-compiler")
    requirement = f"git+{checkout.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", checkout)
        [requirement] = (tmp_path / "dist").glob("*.whl")
    env = tmp_path / "env"
    venv.create(env, with_pip=True)
    run(env / "bin/pip", "install", "--no-deps", requirement)
    shutil.rmtree(checkout)
    # Lends the dependencies. A folder added this way does not run its editable install's hook.
    [site] = env.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    project = tmp_path / "project"
    project.mkdir()
    for name in ("nodes", "graphs", "cli"):
        (project / f"{name}.py").write_text("MINE = True\n")
    code = "import nodes, backtrail.nodes as ours; print(nodes.MINE, ours.__file__)"
    printed = run(env / "bin/python", "-c", code, cwd=project)
    assert printed.split() == ["True", str(site / "backtrail/nodes/__init__.py")]
    assert (site / "backtrail/nodes/py.typed").exists()
    assert not (site / "backtrail/__init__.py").exists()
    built = list(site.glob("backtrail/llm_backends/local/native/*.so"))
    assert len(built) >= len(OWN_BUILDS) if has_compiler else not built

    ask = [env / "bin/backtrail", "ask", "What is the capital of France?", "--model", SMOL]
    for method, setting in [("gcot", "k=3"), ("recroll", "max_rounds=2")]:
        options = ["--method", method, "--set", setting, "--set", "max_new_tokens=16", "--json"]
        result = json.loads(run(*ask, *options, "--html", "page.html", cwd=project))
        assert "Paris" in result["answer"]
        assert "Paris" in (project / "page.html").read_text()


def test_ctrl_c():
    command = [Path(sys.executable).with_name("backtrail"), "ask", "Tell a story.", "--model", SMOL]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        assert any(line.startswith("Decoding") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        printed, errors = process.communicate()
    assert (process.returncode, printed) == (130, "")
    assert "Traceback" not in errors


def test_a_script_may_exit_while_the_engine_is_busy():
    code = (
        "from backtrail.llm_backends import *;"
        f"stream = TransformersBackend({SMOL!r}).stream(Request([9] * 50, max_new_tokens=4000));"
        "print(next(stream).id >= 0)"
    )
    assert run(sys.executable, "-c", code) == "True\n"
