"""Keeps tokens, keys and passwords out of pickles and other files."""

import json
import re
from collections.abc import Generator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any, Generic, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

T = TypeVar("T")

_SECRET_NAME = re.compile(
    r"(?<!bos_)(?<!eos_)(?<!pad_)token$|(^|api.?|access.?|private.?)key$|auth$|authorization"
    r"|secret|passw|credential|cookie|headers",
    re.IGNORECASE,
)
_URL_WITH_SECRET = re.compile(r"://[^/\s]+@|^[^/\s:]+:[^/\s]+@|^\w+://\S*\?")


class Secret(Generic[T]):
    """A value that a pickle leaves out.

    A copy still has it in this process, in its forks and in `multiprocessing`'s workers. Any other
    copy has `public` in its place, and `is_withheld`.
    """

    def __init__(self, value: T, public: T, is_withheld: bool = False) -> None:
        self.value, self._public, self.is_withheld = value, public, is_withheld
        # Without a secret, equal objects keep equal pickles, which caches take as keys.
        self._handle = "" if value is public else uuid4().hex
        if self._handle:
            _alive[self._handle] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._handle, self._public, self.is_withheld)

    @contextmanager
    def explaining(self, refusal: type[Exception], variable: str) -> Generator[None]:
        """Adds advice to a `refusal` error, if this is an unpickled copy without the secret."""
        try:
            yield
        except refusal as error:
            if not self.is_withheld:
                raise
            advice = f"A pickle holds no secrets, so this copy of the backend needs {variable}."
            raise refusal(f"{error} {advice}") from error


_alive = WeakValueDictionary[str, Secret[Any]]()
# That pickler writes only to the pipes between a program's own processes.
ForkingPickler.register(Secret, lambda one: (Secret, (one.value, one._public, one.is_withheld)))


def _find(handle: str, public: T, is_withheld: bool) -> Secret[T]:
    return _alive.get(handle) or Secret(public, public, is_withheld or bool(handle))


def without_secrets(value: Any) -> Any:
    """Drops the options that are named like a secret, or are a URL with one, at any depth.

    It returns the very same object if there are none.
    """
    if isinstance(value, str) and value.lstrip().startswith("{"):  # transformers reads it as JSON
        with suppress(ValueError):
            kept = without_secrets(parsed := json.loads(value))
            return value if kept is parsed else json.dumps(kept)
    if not isinstance(value, Mapping | list):
        return value
    items = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
    kept = {name: without_secrets(one) for name, one in items.items() if not _is_secret(name, one)}
    if all(name in kept and kept[name] is one for name, one in items.items()):
        return value
    return kept if isinstance(value, Mapping) else [*kept.values()]


def _is_secret(name: object, value: object) -> bool:
    if value is None or isinstance(value, int | float):  # such as token=False
        return False
    is_url = isinstance(value, str) and _URL_WITH_SECRET.search(value)
    return bool(is_url or _SECRET_NAME.search(str(name)))
