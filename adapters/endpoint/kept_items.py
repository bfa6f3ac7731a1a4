"""Keeps the latest items of responses in memory, for clients that send back only their ids."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import limits


class ItemStore:
    """The items of all clients, as JSON. The one that has been unused the longest goes first."""

    def __init__(self) -> None:
        self._items, self._size = OrderedDict[tuple[bytes, str], bytes](), 0
        self._lock = threading.Lock()

    def of_client(self, authorization: str) -> "KeptItems":
        return KeptItems(self, hashlib.sha256(authorization.encode()).digest())

    def put(self, key: tuple[bytes, str], item: bytes) -> None:
        with self._lock:
            self._size += len(item) - len(self._items.pop(key, b""))
            self._items[key] = item
            while self._size > limits.MAX_KEPT_BYTES:
                self._size -= len(self._items.popitem(last=False)[1])

    def get(self, key: tuple[bytes, str]) -> bytes | None:
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)


@dataclass(frozen=True)
class KeptItems:
    """The items made under one API key. Clients that share it cannot guess each other's ids."""

    store: ItemStore
    owner: bytes

    def keep(self, item: Mapping[str, Any]) -> None:
        # Log probabilities are large, and are never read again.
        parts = [{"type": part["type"], "text": part["text"]} for part in item.get("content", [])]
        text = json.dumps({**item, "content": parts}, ensure_ascii=False)
        self.store.put((self.owner, item["id"]), text.encode())

    def find(self, id: str) -> bytes | None:
        return self.store.get((self.owner, id))
