"""llama.cpp as a peer: its server under the same graph, and its bare decoding of the same work."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path

import torch
from contenders import GCOT, WARM_UP, K
from meter import Cost
from transformers import AutoModelForCausalLM, AutoTokenizer

from backtrail.graphs import create_gcot
from backtrail.llm_backends import ServerBackend

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.gguf_file import write_gguf
from support.processes import LocalServer

IS_INSTALLED = bool(shutil.which("llama-server"))
_OPTIONS = ["--threads", str(torch.get_num_threads()), "--ctx-size", "8192", "--kv-unified"]


class LlamaCpp:
    """A Llama model in Q8_0, the counterpart of int8."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._file = name, folder / "q8.gguf"
        model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        write_gguf(model, AutoTokenizer.from_pretrained(name), folder / "float32.gguf")
        _output_of("llama-quantize", folder / "float32.gguf", self._file, "Q8_0")

    def uses_avx2(self) -> bool:
        """Some packaged builds do not, and are then several times slower than they need be."""
        command = ["llama-completion", "--model", self._file, "-p", "Hi", "-n", "1", "-no-cnv"]
        ran = subprocess.run(command, check=True, capture_output=True, text=True)
        return "AVX2 = 1" in ran.stderr

    @contextmanager
    def serving(self) -> Generator[Callable[..., Cost]]:
        """Gives a function like that of `started`, for GCoT through `ServerBackend`."""
        command = ["llama-server", "--model", self._file, "--parallel", str(2 * K), *_OPTIONS]
        with LocalServer(command, "/health") as server:
            gcot = create_gcot(ServerBackend(server.url, tokenizer=self._name), GCOT)

            def measure(_: str, question: str, count: int) -> Cost:
                start = time.perf_counter()
                result = gcot.invoke({"question": question}, context={"max_new_tokens": count})
                return Cost(time.perf_counter() - start, result["usage"]["generated_tokens"])

            measure("gcot", WARM_UP, 4)
            yield measure

    def decode_as_much(self, work: Cost) -> Cost:
        """Decodes as many tokens in as many passes after a shared prompt, and picks none."""
        paths = round(work.generated / work.passes)
        shape = {"-npp": 64, "-ntg": work.passes, "-npl": paths, "--output-format": "jsonl"}
        flags = [str(part) for pair in shape.items() for part in pair]
        lines = _output_of("llama-batched-bench", "--model", self._file, "-pps", *flags, *_OPTIONS)
        [report] = (json.loads(line) for line in lines.splitlines() if line.startswith("{"))
        return Cost(report["t"], paths * work.passes, work.passes)


def _output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
