"""Identifies models, so that stored tokens and results are never used with the wrong one."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from ..protocol import Backend

if TYPE_CHECKING:
    import torch

_SAMPLES = 64
_DETAILS = " @["
_FORMER_DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"
_FORMER_DEFAULT_FINGERPRINT = "fc6c10863eb1c428"
# Where PEFT's layers and wrappers note which adapters act, and how strongly.
_ADAPTER_SWITCHES = ("_disable_adapters", "_adapters_disabled")
_ADAPTER_STATE = (
    *_ADAPTER_SWITCHES,
    "_active_adapter",
    "active_adapter",
    "merged_adapters",
    "scaling",
)


def model_identity(backend: Backend) -> str:
    """Names a backend's model, the same on every machine.

    A user's backend can define `model_identity()` to name its own.
    """
    if method := getattr(backend, "model_identity", None):
        return method()
    return f"{type(backend).__qualname__} #{backend.load_tokenizer().fingerprint}"


def same_model(stored: str, current: str) -> bool:
    """Tells whether a stored identity may be this model's. Older ones lack the details."""
    return current == stored or current.startswith(stored + _DETAILS)


def former_default_advice(stored: object) -> str:
    """Returns a sentence for an error, if stored data may come from the former default model.

    `stored` is the model's name or identity, or its tokenizer's fingerprint.
    """
    if str(stored).partition(" ")[0] not in (_FORMER_DEFAULT, _FORMER_DEFAULT_FINGERPRINT):
        return ""
    return (
        f" The default model used to be {_FORMER_DEFAULT}. To go on with it, name it: "
        f'TransformersBackend("{_FORMER_DEFAULT}"), or --model {_FORMER_DEFAULT}.'
    )


def with_details(identity: str, **details: object) -> str:
    """Adds whichever details are known, such as a revision or an adapter."""
    known = ", ".join(f"{name} {value}" for name, value in details.items() if value)
    return f"{identity}{_DETAILS}{known}]" if known else identity


def digest_of(value: object, length: int = 12) -> str:
    return "#" + hashlib.sha256(ascii(value).encode()).hexdigest()[:length]


def sampled_digest(paths: list[Path]) -> str:
    """Digests a few evenly spaced blocks of each file, which is fast however large they are."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, size // _SAMPLES + 1):
                file.seek(start)
                digest.update(file.read(4096))
    return f"#{digest.hexdigest()[:12]}"


def digest_of_files(folder: str) -> str:
    """Digests every byte of a folder's weights, which takes as long as reading them."""
    digests = []
    for path in weight_files(Path(folder)):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest_of(digests)


def weight_files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("*.safetensors"), *folder.glob("*model*.bin")])


def digest_of_weights(model: torch.nn.Module) -> str:
    """Digests a sample of a loaded model's weights, which may have been trained since."""
    digest = hashlib.sha256()
    for weights in model.parameters():
        if not weights.is_meta:
            sample = weights.detach().flatten()[:: weights.numel() // _SAMPLES + 1]
            digest.update(repr(sample.tolist()).encode())
    return digest.hexdigest()[:12]


def digest_of_adapters(model: torch.nn.Module) -> str | None:
    """Digests how a loaded model's PEFT adapters are set, which its weights do not show."""
    states = [
        (name, [vars(module).get(key) for key in _ADAPTER_STATE])
        for name, module in model.named_modules()
        if not vars(module).keys().isdisjoint(_ADAPTER_SWITCHES)
    ]
    return digest_of(states) if states else None
