"""Goes once its importers have switched."""

from ..confidence import Vote  # noqa: F401
from .features import OF_THE_VOTE, vote_features  # noqa: F401
from .model import probability  # noqa: F401
