"""The request and reply formats of vLLM, SGLang and llama.cpp."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..protocol import Request

Scored = tuple[int, float]
"""A token id and its log probability."""


class Logprobs(NamedTuple):
    """What a server reports for one position."""

    chosen: Scored
    likeliest: list[Scored]


class Dialect(ABC):
    """One kind of server's requests and replies.

    It sends every sampling option, since a server fills in those left out from its own defaults.
    """

    path: str
    text_key: str
    """Where a reply from /detokenize has its text."""
    adapter_key: str | None = None
    """Where a request must name a LoRA adapter, if naming it as the model is not enough."""
    adapters_path: str | None = None
    """Where the server lists the adapters that it applies to every request."""
    limits_path: str | None = None
    """Where the server reports its longest prompt, which a small KV cache can reduce."""
    max_allowed_ids = 0
    """How many tokens `allowed_ids_options` may be given."""
    sends_finish_reason_late = False
    """Whether the event that tells why a reply has ended comes after that of its last token."""
    for_more_alternatives = "Use a server that returns more"
    for_a_larger_window = ""
    for_plain_probabilities = "Turn off any processing of its probabilities"

    @abstractmethod
    def body(self, request: Request, alternatives: int) -> dict[str, Any]: ...

    @abstractmethod
    def steps(self, event: Any, seen: int) -> Iterable[Logprobs] | None:
        """Reads an event's steps after the first `seen`; None if the server has left one out."""

    @abstractmethod
    def met_an_end_token(self, event: Any) -> bool:
        """Tells whether the reply ended because the server took its last token for an end."""

    def echo_options(self, start: int) -> dict[str, Any]:
        """Returns options that ask for the prompt's logprobs from `start` on, if there are any."""
        return {}

    def echoed(self, reply: Any, start: int) -> Iterable[Logprobs]:
        """Reads the prompt's logprobs from `start` on."""
        return ()

    def force_options(self, token: int) -> dict[str, Any]:
        """Returns options that make the server choose `token`, if it ever leaves steps out."""
        return {}

    def allowed_ids_options(self, tokens: list[int]) -> dict[str, Any]:
        """Returns options that make the server choose one of `tokens`."""
        return {}

    def is_skipped_token_error(self, error: str) -> bool:
        """Tells whether `error` only means that the server has left a step out."""
        return False


class Vllm(Dialect):
    path = "/v1/completions"
    text_key = "prompt"
    max_allowed_ids = 1024  # it checks this only inside its engine, which then dies
    for_more_alternatives = "Start it with --max-logprobs {count}"
    for_plain_probabilities = "Start it with --logprobs-mode raw_logprobs"

    def body(self, request: Request, alternatives: int) -> dict[str, Any]:
        return {
            **_sampling(request, no_top_k=-1),
            "prompt": list(request.context),
            "max_tokens": request.max_new_tokens,
            "seed": request.seed,
            "repetition_penalty": 1.0,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "logprobs": alternatives,
            "return_tokens_as_token_ids": True,
        }

    def met_an_end_token(self, event: Any) -> bool:
        # A stop string would be given as the reason.
        return any(
            choice.get("finish_reason") == "stop" and not isinstance(choice.get("stop_reason"), str)
            for choice in event["choices"]
        )

    def allowed_ids_options(self, tokens: list[int]) -> dict[str, Any]:
        return {"allowed_token_ids": tokens}

    def steps(self, event: Any, seen: int) -> Iterable[Logprobs]:
        for choice in event["choices"]:
            if choice["logprobs"] or choice["text"]:
                yield from self._read(choice["logprobs"], 0)

    def echo_options(self, start: int) -> dict[str, Any]:
        return {"echo": True}

    def echoed(self, reply: Any, start: int) -> Iterable[Logprobs]:
        return self._read(reply["choices"][0]["logprobs"], start)

    def _read(self, logprobs: Any, start: int) -> Iterable[Logprobs]:
        def scored(name: str, logprob: float) -> Scored:
            return int(name.split("token_id:")[1]), logprob

        columns = (logprobs[key][start:] for key in ("tokens", "token_logprobs", "top_logprobs"))
        for name, logprob, top in zip(*columns, strict=True):
            yield Logprobs(scored(name, logprob), [scored(*pair) for pair in top.items()])


class Sglang(Dialect):
    path = "/generate"
    text_key = "text"
    adapter_key = "lora_path"
    limits_path = "/server_info"
    for_a_larger_window = "SGLang's window is no larger than its cache."
    for_plain_probabilities = "Start it with SGLANG_RETURN_ORIGINAL_LOGPROB=1"

    def body(self, request: Request, alternatives: int) -> dict[str, Any]:
        return {
            "input_ids": list(request.context),
            "return_logprob": True,
            "top_logprobs_num": alternatives,
            "sampling_params": {
                **_sampling(request, no_top_k=-1),
                "max_new_tokens": request.max_new_tokens,
                "sampling_seed": request.seed % _SEEDS,
                "repetition_penalty": 1.0,
            },
        }

    def met_an_end_token(self, event: Any) -> bool:
        return isinstance((event["meta_info"].get("finish_reason") or {}).get("matched"), int)

    def steps(self, event: Any, seen: int) -> Iterable[Logprobs]:
        meta = event["meta_info"]
        # An event repeats all earlier steps, unless the server streams incrementally.
        new = meta["completion_tokens"] - seen
        return self._read(meta, "output", -new) if new else ()

    def echo_options(self, start: int) -> dict[str, Any]:
        return {"logprob_start_len": start - 1}  # the first entry has no logprob

    def echoed(self, reply: Any, start: int) -> Iterable[Logprobs]:
        return self._read(reply["meta_info"], "input", 1)

    def _read(self, meta: Any, part: str, start: int) -> Iterable[Logprobs]:
        columns = (meta[f"{part}_{key}_logprobs"][start:] for key in ("token", "top"))
        for token, top in zip(*columns, strict=True):
            yield Logprobs((token[1], token[0]), [(other[1], other[0]) for other in top])


class LlamaCpp(Dialect):
    path = "/completion"
    text_key = "content"
    adapters_path = "/lora-adapters"
    sends_finish_reason_late = True
    for_a_larger_window = (
        "llama-server divides its context (-c) among its slots, unless given -kvu."
    )

    def body(self, request: Request, alternatives: int) -> dict[str, Any]:
        return {
            **_sampling(request, no_top_k=0),
            "prompt": list(request.context),
            "n_predict": request.max_new_tokens,
            "seed": request.seed % _SEEDS,
            "samplers": ["temperature", "top_k", "top_p"],
            "n_probs": alternatives,
        }

    def steps(self, event: Any, seen: int) -> Iterable[Logprobs] | None:
        steps = [] if event["stop"] else event["completion_probabilities"]
        # It says nothing of a token that ends inside a character.
        if event["tokens_predicted"] != seen + len(steps):
            return None
        return [
            Logprobs((s["id"], s["logprob"]), [(t["id"], t["logprob"]) for t in s["top_logprobs"]])
            for s in steps
        ]

    def met_an_end_token(self, event: Any) -> bool:
        return event.get("stop_type") == "eos"

    def force_options(self, token: int) -> dict[str, Any]:
        return {"logit_bias": [[token, 1e6]]}

    def is_skipped_token_error(self, error: str) -> bool:
        return "Failed to parse input" in error  # its text starts inside a character


_SEEDS = 2**31

BY_OWNER: dict[str, Dialect] = {"vllm": Vllm(), "sglang": Sglang(), "llamacpp": LlamaCpp()}


def _sampling(request: Request, *, no_top_k: int) -> dict[str, Any]:
    return {
        "temperature": request.temperature,
        "top_k": request.top_k or no_top_k,
        "top_p": request.top_p,
        "min_p": 0.0,
    }
