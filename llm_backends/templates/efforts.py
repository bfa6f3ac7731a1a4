"""Translates `enable_thinking` and `reasoning_effort` into the variables that a template takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .chat_format import Render, attempt

SWITCH, EFFORT = "enable_thinking", "reasoning_effort"
_NAMES_OF_THE_SWITCH = (SWITCH, "thinking")
_NAMES_OF_THE_EFFORT = (EFFORT, "reasoning_strength")
_OFF = "none"
_SCALE = (_OFF, "minimal", "low", "medium", "high", "xhigh", "max")
_USUAL = ("low", "medium", "high")
_NO_LEVEL = "zqlevel"


@dataclass(frozen=True)
class Efforts:
    """How one chat template is told whether to think, and how hard."""

    switches: tuple[str, ...] = ()
    """The variables that turn thinking on and off."""
    variable: str = EFFORT
    levels: tuple[str, ...] = ()
    """The values that `variable` takes, the lowest first."""
    is_off_by_default: bool = False

    def translated(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the template's variables. If any of those `given` turns thinking off, it is."""
        effort = given.get(EFFORT)
        said = [given[name] for name in {SWITCH, *self.switches} if given.get(name) is not None]
        thinks = all(said) and effort != _OFF
        unset = (name for name in self.switches if not (thinks and given.get(name)))
        variables = {**given, **dict.fromkeys(unset, thinks)}
        if not thinks and not self.switches:
            effort = _OFF
        elif effort is None and thinks and self.is_off_by_default:
            effort = "medium"
        # A number or another word is the template's own to take or refuse.
        if self.levels and effort in _SCALE and self.variable not in given.keys() - {EFFORT}:
            variables[self.variable] = self._nearest(effort)
        return variables

    def _nearest(self, effort: str) -> str:
        """Prefers the higher of two levels, and never turns thinking off for a low effort."""

        def distance(level: str) -> tuple[bool, int, int]:
            steps = _SCALE.index(level) - _SCALE.index(effort)
            return level == _OFF != effort, abs(steps), -steps

        return min(self.levels, key=distance)


def learn_efforts(render: Render, source: str) -> Efforts:
    """Finds the variables and the levels that change the prompt. `source` is the template."""

    def prompt(name: str, value: object) -> str:
        turns = [{"role": "user", "content": "?"}]
        return attempt(render, turns, **{name: value}) if name in source else ""

    switches = tuple(n for n in _NAMES_OF_THE_SWITCH if prompt(n, True) != prompt(n, False))
    for name in _NAMES_OF_THE_EFFORT:
        prompts, unknown = {level: prompt(name, level) for level in _SCALE}, prompt(name, _NO_LEVEL)
        if len({*prompts.values()}) == 1:
            continue
        named = [level for level in _SCALE[1:] if re.search(f"[\"']{level}[\"']", source)]
        if _NO_LEVEL in unknown.lower():  # it shows any word to a model that knows only some
            levels = [level for level in _SCALE if level in (*_USUAL, *named)]
        else:  # the default level looks like a word that the template does not know
            levels = [k for k, text in prompts.items() if text and (text != unknown or k in named)]
        default = attempt(render, [{"role": "user", "content": "?"}])
        is_off = _OFF in levels and prompts[_OFF] == default and not switches
        return Efforts(switches, name, tuple(levels), is_off)
    return Efforts(switches)
