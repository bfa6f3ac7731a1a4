"""A real JupyterLab on this machine, which keeps its settings in a folder and stays offline."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat


@contextmanager
def jupyter_lab(folder, cells):
    """Serves a notebook of these cells, and yields its address."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, folder / "try.ipynb")
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
        "--ServerApp.jpserver_extensions=jupyterlab=True",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options],
        cwd=folder,
        env=os.environ | dict.fromkeys(names, str(folder / "home")),
    )
    try:
        # This page is written once the file beside it is whole.
        while not [*folder.glob("home/jpserver-*-open.html")]:
            assert server.poll() is None
            time.sleep(0.1)
        info = json.loads(next(folder.glob("home/jpserver-*.json")).read_text())
        yield f"{info['url']}doc/tree/try.ipynb?token={info['token']}"
    finally:
        server.terminate()
        server.wait()


def command(page, name, **args):
    page.evaluate("([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, args])


def run_all(page, url):
    page.goto(url)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
    )
    command(page, "notebook:run-all-cells")
