"""Goes once its importers have switched."""

from .model import UNRECORDED_SETTINGS, GivenSelector, applicable, may_be_one_model, selector_of  # noqa: F401
