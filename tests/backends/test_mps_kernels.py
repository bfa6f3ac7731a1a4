"""Every operation of the engine has a kernel for MPS, by the installed torch's own table.

The engine runs on the CPU here, but takes the branches of a GPU. That shows nothing of a real Mac.
"""

from functools import cache
from importlib.resources import files

import pytest
import torch
import yaml
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.local.attention import recurrent, tree_attention
from backtrail.llm_backends.local.engine.job import Job
from backtrail.llm_backends.local.runners import choice
from backtrail.llm_backends.protocol import Grammar
from support.families import tiny_family
from support.models import tiny_tokenizer

pytestmark = pytest.mark.slow

OPTIONS = [
    {},
    {"temperature": 1.0},
    {"temperature": 1.0, "top_k": 5},
    {"temperature": 1.0, "top_p": 0.5},
    {"ranks": (1, 3, 89)},
    {"grammar": Grammar('start: "n=" /[0-9]+/', 21), "temperature": 1.0, "top_p": 0.9},
]
ANY_DEVICE = {
    "MPS",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
}


@cache
def native_functions():
    text = files("torchgen").joinpath("packaged/ATen/native/native_functions.yaml").read_text()
    entries = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {entry["func"].partition("(")[0]: entry for entry in entries}


def has_mps_kernel(name):
    entry = native_functions()[name]
    devices = {key for keys in entry.get("dispatch", ()) for key in keys.split(", ")}
    if delegate := entry.get("structured_delegate"):
        return "MPS" in devices or has_mps_kernel(delegate)
    return not devices or bool(devices & ANY_DEVICE)  # with no table, it is made of others


class Operations(TorchDispatchMode):
    """Collects the names of operations, and the dtypes of their tensors."""

    def __init__(self):
        super().__init__()
        self.names, self.dtypes = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # What an operation is made of counts, except for attention, where each device chooses.
        if "scaled_dot_product_attention" not in operation.name():
            with self:
                if (result := operation.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = operation(*args, **kwargs)
        if operation.namespace != "prim":
            self.names.add(operation.name().removeprefix("aten::"))
        parts = tree_leaves((args, kwargs, result))
        self.dtypes |= {part.dtype for part in parts if isinstance(part, torch.Tensor)}
        return result


def test_the_table_tells_operations_apart():
    assert [has_mps_kernel(name) for name in ("take", "gather", "view")] == [False, True, True]


@pytest.mark.parametrize(
    "family", ["llama", "gemma2", "gpt_oss", "lfm2", "granitemoehybrid", "qwen3_5_text", "bloom"]
)
def test_decoding_needs_no_kernel_and_no_dtype_that_mps_lacks(family, monkeypatch, use_kernels):
    use_kernels("torch")
    monkeypatch.setattr(tree_attention, "split_off_fans", lambda chunks, _: ([], chunks))
    monkeypatch.setattr(recurrent, "with_step_in_place", lambda forward: forward)
    monkeypatch.setattr(choice, "speed_up_borrowed_layers", lambda _: None)
    backend = TransformersBackend.from_model(tiny_family(family).bfloat16(), tiny_tokenizer())
    requests = [Request([*range(20), n], max_new_tokens=4, **o) for n, o in enumerate(OPTIONS)]
    jobs = [Job(r, frozenset(), lambda _: None, backend._constraint(r)) for r in requests]
    with Operations() as seen:
        runner = backend._engine._load_runner()
        while running := [job for job in jobs if not job.done]:
            for job, token in runner.step(running):
                job.append(token)
    assert {"topk", "cumsum", "rand.generator"} <= seen.names
    assert [name for name in sorted(seen.names) if not has_mps_kernel(name)] == []
    assert not seen.dtypes & {torch.float64, torch.complex128}
