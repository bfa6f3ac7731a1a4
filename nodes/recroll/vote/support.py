"""Goes once its importers have switched."""

from ..support import attempts, is_settled, support  # noqa: F401
