"""Every causal family of the pinned transformers. `REWRITE_DOCS=1` rewrites the docs' list."""

import logging
import os
import random
from collections import defaultdict
from pathlib import Path

import pytest
from transformers import CONFIG_MAPPING

from backtrail.llm_backends import Request, TransformersBackend
from support import plain
from support.families import FAMILIES, auto_class, tiny_family
from support.models import DEVICE, run_together, tiny_tokenizer

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
MARK = "<!-- tests/backends/test_every_family.py writes everything below this line. -->\n"
FAST, UNBUILT = "Batched", "Not tested: it cannot be built small"


def path_of(family, folder, caplog):
    """Checks a family's tokens, and says how it is run."""
    try:
        model = tiny_family(family)
        plain.step(model, [1, 2, 3])
    except Exception:
        return UNBUILT
    if type(model.config) is CONFIG_MAPPING[family]:
        model.save_pretrained(folder)
        tiny_tokenizer().save_pretrained(folder)
        model = auto_class(model.config).from_pretrained(folder, attn_implementation="eager")
        backend = TransformersBackend(folder, device=DEVICE, dtype="float32")
    else:  # the text part of a larger model, which transformers cannot read back alone
        backend = TransformersBackend.from_model(model, tiny_tokenizer())
    caplog.clear()
    prompt = random.Random(0).choices(range(256), k=12)
    together = [(prompt, 5), ([*prompt[:9], 1], 3), ([4, 2], 2)]
    for asked in (together, [([*prompt, 5, 6, 7], 2), ([*prompt[:4], 3], 1)]):
        requests = [Request(context, max_new_tokens=count) for context, count in asked]
        for (context, count), tokens in zip(asked, run_together(backend, requests), strict=True):
            plain.assert_greedy(tokens, model.to(DEVICE), context, count)
    warnings = [record.getMessage() for record in caplog.records if "backtrail" in record.name]
    assert len(warnings) <= 1
    if not warnings:
        return FAST
    reason = warnings[0].partition("which is slow: ")[2].partition(" (")[0].rstrip(".")
    return f"One path at a time: {reason}"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # transformers' own, about old families
def test_every_family_decodes_plainly_and_most_are_batched(tmp_path, caplog):
    caplog.set_level(logging.WARNING)
    families, wrong = defaultdict(list), {}
    for family in FAMILIES:
        try:
            families[path_of(family, tmp_path / family, caplog)].append(family)
        except Exception as error:
            wrong[family] = repr(error)
    assert wrong == {}
    assert len(families[FAST]) >= 0.8 * (len(FAMILIES) - len(families[UNBUILT]))

    table = "\n| Path | Count | Families, by `model_type` |\n|---|---|---|\n"
    for path in sorted(families, key=lambda path: (path == UNBUILT, path)):
        names = ", ".join(f"`{name}`" for name in families[path])
        table += f"| {path} | {len(families[path])} | {names} |\n"
    page = PAGE.read_text().partition(MARK)[0] + MARK + table
    if os.environ.get("REWRITE_DOCS"):
        PAGE.write_text(page)
    assert PAGE.read_text() == page
