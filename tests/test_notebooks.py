import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.models import SMOL
from support.tools import GRANITE

FOLDER = Path(__file__).parents[1] / "notebooks"
each_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda p: p.stem
)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def small_model(folder):
    """The test model with its first two layers only, which trains in seconds."""
    AutoModelForCausalLM.from_pretrained(SMOL, num_hidden_layers=2).save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)
    return str(folder)


@each_notebook
def test_it_is_committed_with_the_outputs_of_one_clean_run(path):
    cells = code_cells(nbformat.read(path, 4))
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert cells[-1].outputs
    assert "error" not in [output.output_type for cell in cells for output in cell.outputs]


@pytest.mark.slow
@each_notebook
def test_it_runs_at_a_small_size(path, tmp_path):
    sizes = (SMOL, 12, 2)
    if path.stem == "5-train":  # the search must be sure of something
        sizes = (GRANITE, 96, 3)
    elif path.stem == "6-train-recroll":
        sizes = (small_model(tmp_path / "model"), 12, 2)
    notebook = nbformat.read(path, 4)
    [parameters] = [
        cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])
    ]
    parameters.source += f"\nMODEL, MAX_TOKENS, LIMIT = {sizes!r}"
    for file in FOLDER.glob("*.csv"):
        shutil.copy(file, tmp_path)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert code_cells(notebook)[-1].outputs
