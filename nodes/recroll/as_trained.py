"""Gives a fine-tuned model the settings that it was trained for."""

import logging

from pydantic import ValidationError

from ...llm_backends import Backend
from ...llm_backends.common.training_record import RECORD_NAME, trained_settings
from ..runtime.checks import first_problem
from ..runtime.settings import changed, non_default, recorded
from .settings import RecRollSettings
from .strategies import Strategies

_OF_ONE_RUN = {"min_probability", "record_calls", "reply", "seed"}
_WORDING = ("answer_template", "summary_prompt", "summary_template", "system_prompt")

_log = logging.getLogger(__name__)


def as_trained(
    backend: Backend, settings: RecRollSettings, strategies: Strategies
) -> RecRollSettings:
    """Replaces defaults by the trained settings, and warns of wording the model has not seen."""
    if not (stored := trained_settings(backend)):
        return settings
    try:
        trained, default = RecRollSettings(**stored), recorded(RecRollSettings())
    except ValidationError as error:  # it would look like a mistake in the user's own settings
        place, problem = first_problem(error)
        cause = ": ".join([*map(str, place[:1]), problem])
        raise ValueError(f"The model's {RECORD_NAME} has a bad setting. {cause}.") from None
    given = set(non_default(settings))
    for name in given.intersection(_WORDING):
        if getattr(settings, name) != (value := getattr(trained, name)):
            _log.warning("The model was trained with %s=%r, and may do worse.", name, value)
    left_alone = given | _OF_ONE_RUN | ({"criteria"} if strategies.criteria else set())
    missing = {
        name: value
        for name, value in recorded(trained).items()
        if name not in left_alone and value != default[name]
    }
    return changed(settings, missing)
