"""Identifies a server, and checks its vocabulary and whether its probabilities are raw."""

import asyncio
import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..common.identity import digest_of
from ..protocol import Request, Tokenizer
from ..templates.tokenizer import HFTokenizer, read_tokenizer
from .connection import BadRequest, Connection
from .decoder import Server
from .dialects import BY_OWNER, Dialect

_TOKENS_COMPARED = 256


async def connect(connection: Connection, model: str | None, tokenizer: object) -> Server:
    cards = await _model_cards(connection)
    card = cards[_model_name(cards, model, tokenizer)]
    base = cards.get(card.get("parent"), card)  # an adapter's card may leave the rest to this one
    meta = card.get("meta") or {}
    ours = await asyncio.to_thread(_load_tokenizer, tokenizer, [card, base])
    # A gateway may name another owner, and vLLM's is the most widely spoken dialect.
    dialect = BY_OWNER.get(card.get("owned_by", ""), BY_OWNER["vllm"])
    window = card.get("max_model_len") or base.get("max_model_len") or meta.get("n_ctx")
    ours.context_window = await _usable_window(connection, dialect, window or ours.context_window)
    ours.window_advice = dialect.for_a_larger_window
    server = Server(
        connection, dialect, card["id"], ours, await _details(connection, dialect, card)
    )
    if not await _has_our_vocabulary(server, meta.get("n_vocab") or ours.vocab_size):
        raise ValueError(
            f"The server's model {card['id']!r} has another vocabulary than the tokenizer. "
            "Name the tokenizer of the model that the server runs."
        )
    return replace(server, applies_temperature=await _applies_temperature(server))


async def _model_cards(connection: Connection) -> dict[Any, dict[str, Any]]:
    listing = await connection.fetch("/v1/models")
    try:
        cards = {card["id"]: card for card in listing["data"] or []}
    except (LookupError, TypeError):
        raise ValueError(
            f"{connection.url}/v1/models does not list models. Is it an inference server?"
        ) from None
    # A server that can never be used says so before the user is asked for a model or a tokenizer.
    if not any(card.get("owned_by") in BY_OWNER for card in cards.values()):
        with suppress(BadRequest):  # which shows that the route is there
            await connection.fetch("/detokenize", {"model": next(iter(cards), ""), "tokens": [0]})
    return cards


def _model_name(cards: Collection[str], model: str | None, tokenizer: object) -> str:
    name = model or (next(iter(cards)) if len(cards) == 1 else tokenizer)
    if not isinstance(name, str) or name not in cards:
        raise ValueError(f"The model must be one that the server has: {list(cards)}.")
    return name


async def _usable_window(connection: Connection, dialect: Dialect, window: int) -> int:
    """Returns the length up to which the server goes on with any text."""
    if dialect.limits_path:
        with suppress(LookupError, OSError, TypeError, ValueError):  # a gateway need not pass it
            limits = await connection.fetch(dialect.limits_path)
            return min(window, limits["max_req_input_len"] + 1)
    return window


async def _details(
    connection: Connection, dialect: Dialect, card: dict[str, Any]
) -> dict[str, object]:
    """Gathers what the server tells of the weights behind a model's name."""
    root, adapters = card.get("root"), []
    if dialect.adapters_path:
        with suppress(ValueError):  # a gateway need not pass the route
            listed = await connection.fetch(dialect.adapters_path)
            adapters = [(os.path.basename(a["path"]), a["scale"]) for a in listed if a["scale"]]
    return {
        "weights": root != card["id"] and root,
        "base": card.get("parent"),
        "bytes": (card.get("meta") or {}).get("size"),
        "adapter": adapters and digest_of(adapters),
    }


def _load_tokenizer(given: object, cards: list[dict[str, Any]]) -> HFTokenizer:
    if isinstance(given, str | os.PathLike):
        return read_tokenizer(os.path.expanduser(given))
    if given is not None:
        return HFTokenizer.borrowing(given)
    for name in dict.fromkeys(card.get("root") or card["id"] for card in cards):
        with suppress(ValueError):
            return read_tokenizer(name)
    raise ValueError(
        f"Cannot find a tokenizer for the server's model {cards[0]['id']!r}. Give its Hugging Face "
        "id or folder: tokenizer= in Python, --model in the command."
    )


async def _has_our_vocabulary(server: Server, their_size: int) -> bool:
    ids = _plain_words(server.tokenizer)
    if max(ids, default=0) >= their_size:
        return False
    reply = await server.connection.fetch("/detokenize", {"model": server.model, "tokens": ids})
    theirs = str(reply.get(server.dialect.text_key))
    return "".join(theirs.split()) == "".join(server.tokenizer.decode(ids).split())


def _plain_words(tokenizer: Tokenizer) -> list[int]:
    """Samples alphanumeric tokens from the vocabulary. Servers print any other differently."""
    spread = range(0, tokenizer.vocab_size, max(1, tokenizer.vocab_size // _TOKENS_COMPARED))
    return [token for token in spread if tokenizer.decode([token]).strip().isalnum()]


async def _applies_temperature(server: Server) -> bool:
    """Tells whether the server's probabilities change with the temperature."""
    context = server.tokenizer.encode_prompt("One, two, three,", verbatim=False)
    requests = (Request(context, max_new_tokens=1, temperature=t, ranks=[1]) for t in (1.0, 2.0))
    plain, warm = [(await server.first_token(request)).alternatives[0].prob for request in requests]
    return warm < 0.7 * plain
