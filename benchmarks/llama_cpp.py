"""llama.cpp as a peer: its bare reading and decoding, in which it chooses no tokens."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from meter import Cost
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.gguf_file import write_gguf

IS_INSTALLED = bool(shutil.which("llama-batched-bench"))
_OPTIONS = ["--threads", str(torch.get_num_threads()), "--ctx-size", "8192", "--kv-unified"]


class LlamaCpp:
    """A Llama model in Q8_0, the counterpart of int8."""

    def __init__(self, name: str, folder: Path) -> None:
        self._file = folder / "q8.gguf"
        model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        write_gguf(model, AutoTokenizer.from_pretrained(name), folder / "float32.gguf")
        _output_of("llama-quantize", folder / "float32.gguf", self._file, "Q8_0")

    def uses_avx2(self) -> bool:
        """Some packaged builds do not, and are then several times slower than they need be."""
        command = ["llama-completion", "--model", self._file, "-p", "Hi", "-n", "1", "-no-cnv"]
        ran = subprocess.run(command, check=True, capture_output=True, text=True)
        return "AVX2 = 1" in ran.stderr

    def read(self, length: int) -> Cost:
        """Like `rows`, it takes the faster of its two kinds of attention."""
        return Cost(min(self._bench(length, 1, 1, fused)["t_pp"] for fused in ("on", "off")))

    def rows(self, rows: int, count: int) -> Cost:
        return Cost(min(self._bench(64, rows, count, fused)["t_tg"] for fused in ("on", "off")))

    def _bench(self, length: int, rows: int, count: int, fused: str) -> dict[str, float]:
        shape = {"-npp": length, "-ntg": count, "-npl": rows, "--flash-attn": fused}
        flags = [str(part) for pair in shape.items() for part in pair]
        flags += ["-pps", "--output-format", "jsonl", *_OPTIONS]
        lines = _output_of("llama-batched-bench", "--model", self._file, *flags)
        [report] = (json.loads(line) for line in lines.splitlines() if line.startswith("{"))
        return report


def _output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
