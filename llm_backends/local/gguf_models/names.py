"""Tells which files a model's name stands for: a folder's, a repository's, or GGUF files."""

import logging
import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import list_repo_files, snapshot_download

from ...common.lazy import cannot_load, naming_the_cause
from ..hub_files import HubFiles, find_file
from . import ollama

if TYPE_CHECKING:
    from .files import GgufFiles

_log = logging.getLogger(__name__)

_TAGGED = re.compile(r"(?:hf\.co/|huggingface\.co/)?([\w.-]+/[\w.-]+):([\w.-]+)")
_SPLIT = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
# Files that accompany a model, and carry the same tags.
_COMPANION = re.compile(r"mmproj|imatrix|(^|/)(mtp|eagle3)-[^/]*$", re.IGNORECASE)


def files_of(name: str, gguf_file: str | None, options: dict[str, Any]) -> HubFiles:
    """Returns a model's files. `options` are those of the hub."""
    if gguf_file:
        return _gguf_in(name, gguf_file, options)
    if os.path.isdir(name):
        return HubFiles(name, options)
    if os.path.isfile(name):
        return _gguf_in(*os.path.split(os.path.abspath(name)), options)
    if name.lower().endswith(".gguf"):
        parts = name.split("/", 2)
        if len(parts) == 3 and not os.path.isdir(os.path.dirname(name)) and parts[0].strip("."):
            return _gguf_in("/".join(parts[:2]), parts[2], options)
        if len(parts) != 2 or os.path.isdir(parts[0]):  # a repository's name may end so too
            raise ValueError(f"Cannot find the GGUF file {name!r}.")
    if ":" in name and not os.path.isabs(name):
        return _installed(name) or _tagged(name, options)
    try:
        return HubFiles(name, options)
    except ValueError:
        if files := _installed(name):
            return files
        raise


def _installed(name: str) -> HubFiles | None:
    if not (paths := ollama.installed_files(name)):
        return None
    files = _opener()(str(paths[0].parent), paths[0].name, paths, {})
    if not files.has_chat_template:
        _log.warning(
            "The file of %r has no chat template, and Ollama's own cannot be used. It is prompted "
            "as a base model.",
            name,
        )
    return files


def _tagged(name: str, options: dict[str, Any]) -> HubFiles:
    """Finds the file of `owner/repository:Q4_K_M`."""
    not_installed = f"Ollama has no such model in {' or '.join(map(str, ollama.stores()))}"
    if not (parts := _TAGGED.fullmatch(name)):
        raise ValueError(
            f"Cannot find the model {name!r}: {not_installed}. Check `ollama list`, and set "
            "OLLAMA_MODELS if its models are elsewhere."
        )
    repository, tag = parts.groups()
    try:
        listed = _listing(repository, options)
    except Exception as error:
        what = f"{name!r}. {not_installed}, and the Hugging Face repository is out of reach"
        raise cannot_load(what, error) from error
    models = {
        _SPLIT.sub("", file): file
        for file in listed
        if file.lower().endswith(".gguf") and not _COMPANION.search(file)
    }
    if not models:
        raise ValueError(f"{repository!r} has no GGUF model, so leave out the tag {tag!r}.")
    tagged = re.compile(rf"(?:^|[-./]){re.escape(tag)}[-./]", re.IGNORECASE)
    found = sorted(filter(tagged.search, models), key=len)
    # Beside x-Q4_K_M there may be x-UD-Q4_K_M, which has a tag of its own.
    if not found or not all(one.startswith(tagged.split(found[0])[0]) for one in found):
        raise ValueError(
            f"{repository!r} has {len(found) or 'no'} GGUF files with the tag {tag!r}. "
            f"Name one as {repository}/FILE, of {sorted(models[one] for one in found or models)}."
        )
    return _gguf_in(repository, models[found[0]], {**options, "subfolder": ""})


def _listing(repository: str, options: dict[str, Any]) -> list[str]:
    """Lists a repository's files, or without a network those that have been downloaded."""
    revision, failure = options.get("revision"), None
    if not options.get("local_files_only"):
        try:
            return list_repo_files(repository, revision=revision, token=options.get("token"))
        except Exception as error:
            failure = error
    try:
        folder = snapshot_download(
            repository,
            revision=revision,
            cache_dir=options.get("cache_dir"),
            local_files_only=True,
            ignore_patterns="*",
        )
    except OSError as error:
        raise failure or error from None
    return [path.relative_to(folder).as_posix() for path in Path(folder).rglob("*")]


def _gguf_in(name: str, file: str, options: dict[str, Any]) -> HubFiles:
    """Finds `file` in a folder or a repository, with the other parts if it is one of several."""
    opener, files, paths = _opener(), [file], list[Path]()
    if split := _SPLIT.search(file):
        numbers = range(1, int(split[2]) + 1)
        files = [_SPLIT.sub(f"-{n:05}-of-{split[2]}", file) for n in numbers] or files
    for one in files:
        with naming_the_cause(f"the file {one!r} of {name!r}"):
            if not (path := find_file(name, one, options)):
                raise ValueError("there is no such file.")
        paths.append(Path(path))
    return opener(name, files[0], paths, options)


def _opener() -> "type[GgufFiles]":
    if not find_spec("gguf"):
        raise ValueError("A GGUF file needs gguf: install backtrail[gguf].")
    from .files import GgufFiles

    return GgufFiles
