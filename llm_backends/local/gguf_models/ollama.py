"""Finds the files of a model that Ollama has installed, from its manifest on disk."""

import json
import os
import re
from pathlib import Path

from ...common.lazy import naming_the_cause

# On Linux, Ollama's service runs as a user of its own.
_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models")
_PART = r"\w[\w.-]*"
_NAME = re.compile(rf"(?:(?:({_PART}(?::\d+)?)/)?({_PART})/)?({_PART})(?::({_PART}))?")
_DEFAULTS = ("registry.ollama.ai", "library", "", "latest")
_LAYER = "application/vnd.ollama.image."


def stores() -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS")
    return [Path(os.path.expanduser(store)) for store in ([chosen] if chosen else _STORES)]


def installed_files(name: str) -> list[Path]:
    """Returns the GGUF files of a name that `ollama list` shows, and none for any other name."""
    if not (parts := _NAME.fullmatch(name)):
        return []
    wanted = [
        (part or default).lower() for part, default in zip(parts.groups(), _DEFAULTS, strict=True)
    ]
    for store in stores():
        if not os.access(store / "manifests", os.R_OK):
            continue
        for manifest in sorted(store.glob("manifests/*/*/*/*")):
            if [part.lower() for part in manifest.parts[-4:]] == wanted:
                with naming_the_cause(f"Ollama's model {name!r} from {str(manifest)!r}"):
                    return _files_in(manifest, store / "blobs")
    return []


def _files_in(manifest: Path, blobs: Path) -> list[Path]:
    try:
        listed = json.loads(manifest.read_bytes())["layers"] or []
        layers = [(one["mediaType"].removeprefix(_LAYER), str(one["digest"])) for one in listed]
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ValueError("its manifest is not a JSON list of layers. Pull it again.") from None
    if any(kind == "adapter" for kind, _ in layers):
        raise ValueError("it has a GGUF adapter, which backtrail cannot apply.")
    if not (digests := [digest for kind, digest in layers if kind == "model"]):
        raise ValueError("it has no GGUF file, as with a cloud or an MLX model.")
    files = [blobs / digest.replace(":", "-") for digest in digests]
    for digest, file in zip(digests, files, strict=True):
        if not (re.fullmatch("sha256[:-][0-9a-fA-F]{64}", digest) and file.is_file()):
            raise ValueError(f"its file {digest!r} is missing. Pull it again.")
    return files
