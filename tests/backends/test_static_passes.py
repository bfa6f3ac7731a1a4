"""Recorded passes. On a CPU, a recorder with a CUDA graph's rules stands in for one."""

import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.local.engine.job import Job
from backtrail.llm_backends.local.gpu import StaticPasses
from backtrail.llm_backends.local.runners.sampler import select
from support import plain
from support.families import tiny_family
from support.models import DEVICE, run_together, tiny_model, tiny_tokenizer


class Recording(TorchDispatchMode):
    """Keeps each operation with its very tensors, and lets no value reach Python."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if not all(isinstance(part, torch.Tensor | None) for part in tree_leaves(result)):
            raise RuntimeError(f"{operation} waits for the device")
        self.steps.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, result in self.steps:
            fresh = tree_leaves(operation(*args, **kwargs))
            for old, new in zip(tree_leaves(result), fresh, strict=True):
                if old is not None and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def recording_backend(model, cache_bytes=2**20):
    backend = TransformersBackend.from_model(
        model, tiny_tokenizer(), cache_bytes=cache_bytes, cuda_graphs=DEVICE == "cuda"
    )
    list(backend.stream(Request([1], max_new_tokens=1)))
    batched = backend._engine._runner._batched

    def record(run):
        run()
        with Recording() as recording:
            output = run()
        return lambda: recording.replay() or output

    batched.static_passes = batched.static_passes or StaticPasses(batched.device, record)
    return backend, batched.static_passes._recorded


def assert_forks_decode_plainly(backend, model, length=20):
    prompt = random.Random(0).choices(range(256), k=length)
    requests = [Request([*prompt[: length - n], n], max_new_tokens=7 + n) for n in range(3)]
    for request, tokens in zip(requests, run_together(backend, requests), strict=True):
        plain.assert_greedy(tokens, model, list(request.context), request.max_new_tokens)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_few_recordings_serve_every_small_pass(family):
    model = tiny_family(family)
    backend, recorded = recording_backend(model)
    assert_forks_decode_plainly(backend, model)
    first = dict(recorded)
    assert first.keys() == {(16, 512), (32, 512)}
    backend.clear_cache()
    assert_forks_decode_plainly(backend, model, length=140)
    assert recorded == first


def test_recordings_are_dropped_when_the_cache_moves(model):
    backend, _ = recording_backend(model, cache_bytes=0)
    assert_forks_decode_plainly(backend, model)


def test_a_model_that_waits_for_the_device_runs_unrecorded(caplog):
    model = tiny_model()
    model.model.norm.register_forward_hook(lambda *args: args[2] / bool(args[2].any()))
    backend, recorded = recording_backend(model)
    assert_forks_decode_plainly(backend, model)
    assert not recorded
    assert caplog.text.count("runs without CUDA graphs") == 1


def test_choosing_tokens_waits_for_the_device_in_no_row():
    options = [{}, {"temperature": 1.0}, {"temperature": 1.0, "top_k": 5, "top_p": 0.9}]
    jobs = [Job(Request([1], max_new_tokens=1, **more), frozenset(), print) for more in options]
    with Recording():
        outcomes = select({job: [] for job in jobs}, torch.eye(3, 9, device=DEVICE) * 50)
    assert [token.id for _, token in outcomes] == [0, 1, 2]


def test_cuda_graphs_are_refused_on_a_cpu(tiny_folder):
    backend = TransformersBackend(tiny_folder, device="cpu", cuda_graphs=True)
    with pytest.raises(ValueError, match="cuda_graphs needs a CUDA device"):
        list(backend.stream(Request([1], max_new_tokens=1)))
