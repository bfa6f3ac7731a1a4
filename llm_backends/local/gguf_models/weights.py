"""Fills a model from GGUF files, and leaves unread the matrices that are to be packed."""

import copy
import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from ..cpu.unread import UnreadMatrix
from ..cpu.weights import takes_unread
from .contents import Contents, StoredTensor
from .recipes import Recipe, recipes_for


def load_model(
    auto: Any, config: Any, contents: Contents, packing: torch.dtype | None, **options: Any
) -> Any:
    """Returns the model and transformers' report. With `packing`, `adopt_weights` must follow."""
    with torch.device("meta"):
        outline = auto.from_config(copy.deepcopy(config))
    recipes = recipes_for(outline, contents)
    state, unread = dict[str, Any](), dict[Tensor, UnreadMatrix]()
    for name, wanted in _distinct_weights(outline).items():
        if not (recipe := recipes.get(name)):
            raise ValueError(f"{name} is missing.")
        owner, _, attribute = name.rpartition(".")
        module = outline.get_submodule(owner)
        is_transposed = wanted.ndim == 3 and getattr(module, "is_transposed", False)
        shape = (wanted.mT if is_transposed else wanted).shape
        weight = _Weight(recipe, contents, shape, is_transposed)
        if packing and takes_unread(module, attribute) and (matrix := weight.unread(packing)):
            unread[wanted] = matrix
            state[name] = torch.tensor(math.nan, dtype=torch.float32).expand(wanted.shape)
        else:
            state[name] = weight
    _check_all_are_used(contents, [recipes[name] for name in state], config.num_hidden_layers)
    model, report = type(outline).from_pretrained(None, config=config, state_dict=state, **options)
    for name, wanted in outline.named_parameters(remove_duplicate=False):
        if wanted in unread:
            owner, _, attribute = name.rpartition(".")
            delattr(model.get_submodule(owner), attribute)
            setattr(model.get_submodule(owner), attribute, unread[wanted])
    return model, report


def _distinct_weights(model: nn.Module) -> dict[str, Tensor]:
    """Leaves out the second name of a tied weight."""
    names = dict[Tensor, str]()
    for name, weight in model.state_dict(keep_vars=True).items():
        names.setdefault(weight, name)
    return {name: weight for weight, name in names.items()}


def _check_all_are_used(contents: Contents, recipes: list[Recipe], layers: int) -> None:
    """Without one of its layers' tensors, a model would load and be another model."""
    used = {source for recipe in recipes for source in recipe.sources}
    ours = tuple(f"blk.{layer}." for layer in range(layers))
    if unused := [name for name in contents.tensors.keys() - used if name.startswith(ours)]:
        raise ValueError(f"it has {min(unused)}, for which the model has no place.")


@dataclass
class _Weight:
    """One weight of a model. `shape` has a matrix's outputs before its inputs, as files do."""

    recipe: Recipe
    contents: Contents
    shape: torch.Size
    is_transposed: bool

    @property
    def _stored(self) -> list[StoredTensor]:
        return [self.contents.tensors[name] for name in self.recipe.sources]

    def __getitem__(self, _: object) -> Tensor:
        """Reads it whole. This is how transformers asks for each weight in its turn."""
        values = self.recipe.make([stored.whole() for stored in self._stored])
        is_flat = len(self.shape) == 1 and values.numel() == self.shape[0]
        if not is_flat and [*values.squeeze().shape] != [n for n in self.shape if n > 1]:
            raise ValueError(
                f"{self.recipe.sources[0]} has the shape {[*values.shape]}, and the model needs "
                f"{[*self.shape]}."
            )
        values = values.reshape(self.shape)
        return (values.mT if self.is_transposed else values).contiguous()

    def unread(self, packing: torch.dtype) -> UnreadMatrix | None:
        """Returns it unread, if its recipe only moves whole rows, as nearly all do."""
        stored = self._stored
        if any(one.shape[-1] != self.shape[-1] for one in stored):
            return None
        # The recipe is followed on the rows' numbers, to see where each ends up.
        counts = [one.row_count for one in stored]
        numbers = torch.arange(sum(counts))
        parts = zip(numbers.split(counts), stored, strict=True)
        try:
            moved = self.recipe.make([part.view(*one.shape[:-1], 1) for part, one in parts])
        except (IndexError, ValueError):  # it moves columns
            return None
        is_reordering = moved.dtype == numbers.dtype and moved.flatten().sort()[0].equal(numbers)
        if moved.shape != (*self.shape[:-1], 1) or not is_reordering:
            return None
        exact = stored[0].dtype if len({one.dtype for one in stored}) == 1 else torch.float32
        dtype = exact if packing == torch.float32 else torch.bfloat16
        return UnreadMatrix(_Rows(stored), moved[..., 0], self.shape[-1], dtype)


class _Rows:
    """The rows of several tensors, numbered on from one to the next."""

    def __init__(self, stored: list[StoredTensor]) -> None:
        self._stored = stored
        self._starts = list(accumulate((one.row_count for one in stored[:-1]), initial=0))

    def rows(self, numbers: Tensor) -> Tensor:
        if len(self._stored) == 1:
            return self._stored[0].rows(numbers)
        found = torch.empty(len(numbers), self._stored[0].shape[-1], dtype=torch.float32)
        for start, one in zip(self._starts, self._stored, strict=True):
            if (is_its := (numbers >= start) & (numbers < start + one.row_count)).any():
                found[is_its] = one.rows(numbers[is_its] - start).float()
        return found

    def leave_its_file(self) -> None:
        for one in self._stored:
            one.leave_its_file()
