"""Writes a round by running the user's `generate` graph, and takes that graph's winning text."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.config import get_config

from ...llm_backends import Token, Tokenizer
from ..decoding import thinking
from ..decoding.generate import new_transcript, record, stream
from ..decoding.transcript import FinishReason
from ..formats import Answer, format_of
from ..runtime.run import steered
from ..runtime.settings import changed
from ..runtime.state import ModelCall, Steering
from ..voting.candidate import candidates_of, winner_of
from .rounds import Written, draw_answer, round_label, round_seed
from .settings import RecRollSettings
from .state import RecRollState, planned_tokens, trace_ids
from .strategies import RecRollRun
from .trace import inner_settings, round_room

_CONSTRAINTS = {
    *("labels", "response_schema", "tools", "tool_choice", "parallel_tool_calls", "grounding"),
    "confidence",
}


async def write_by_graph(state: RecRollState, run: RecRollRun) -> Written:
    graph, limit = run.strategies.generate, run.settings.token_limit
    after = trace_ids(state["trace"])
    # Its winner may have had to reply past the budget.
    reserved = round_room(run, partial=True) - limit
    room = limit + thinking.reply_room(run, len(after) + limit, reserved)
    text = new_transcript(run, after, room).replay(planned_tokens(state)[: limit - 1])
    inner = inner_settings(run)
    changes = {
        "seed": round_seed(state, run),
        "stop": [*run.task["stop"], *run.settings.stop, *inner.stop],
        "max_new_tokens": min(inner.token_limit, limit - len(text.tokens)),
        **run.settings.model_dump(include=_CONSTRAINTS),
    }
    if not (form := format_of(run.task)).must_be_whole:  # the others follow from the constraints
        changes["answer_format"] = form.name
    if isinstance(inner, RecRollSettings):
        changes["record_calls"] = True
    context = text.prefix(len(text.tokens))
    sources = run.task.get("sources") or [run.task["question"]]
    steering: Steering = {**run.steering, "sources": sources, "fit_window": False, "grow_to": 0}
    if "label_evidence" in run.task:
        steering["label_evidence"] = run.task["label_evidence"]
    given, config = {"prompt_ids": context}, steered(steering, get_config())
    result = await run.invoke(graph, given, config, context=changed(inner, changes))
    tokens, reason = _winning_tokens(result, len(context), run.tokenizer)
    text.finish_reason = text.replay(tokens).finish_reason or reason
    stream(run, text, round_label(state))
    record(run, "reasoning", text.context, [*text.tokens, *text.end])
    answer = Answer(result["answer"])
    if run.strategies.extractor or run.settings.answer_pattern:
        answer = await draw_answer(state, run, text)
    spent = result["usage"]["generated_tokens"] + answer.generated_tokens
    # The winner's own fields have shares, which the outer graph turns into chances.
    found = winner_of(result).record.get("evidence", {}) if candidates_of(result) else result
    evidence: Any = {k: found[k] for k in ("fields", "candidates", "unsupported") if found.get(k)}
    share, chance = result.get("vote_share", result["confidence"]), result["confidence"]
    return Written(
        text, answer, spent, vote_confidence=share, inner_confidence=chance, evidence=evidence
    )


def _winning_tokens(
    output: Mapping[str, Any], prompt_length: int, tokenizer: Tokenizer
) -> tuple[list[Token], FinishReason]:
    """Returns the tokens of the output's `reasoning`, and why they ended.

    A token that the model did not choose, such as one of a summary, has probability 1.
    """
    if "paths" in output:
        best = output["paths"][output["best_path"]]
        tokens = map(Token, best["token_ids"], best["probs"], best["gaps"])
        return list(tokens), best["finish_reason"]
    written = [
        (played, call)
        for played in output.get("rounds", [])
        for call in played.get("calls", [])
        if call["purpose"] == "reasoning"
    ]
    for played, call in reversed(written):
        if played["kept_text"] + played["text"] == output["reasoning"]:
            ids = call["context"] + call["token_ids"]
            earlier = [other for when, other in written if when["round"] <= played["round"]]
            probs = _probabilities(ids, earlier)
            tokens = [Token(ids[i], probs.get(i, 1.0), 0.0) for i in range(prompt_length, len(ids))]
            return tokens, played["finish_reason"]
    # A graph of the user's own wiring may give nothing but text.
    return [Token(token, 1.0, 1.0) for token in tokenizer.encode(output["reasoning"])], "stop"


def _probabilities(ids: list[int], calls: Sequence[ModelCall]) -> dict[int, float]:
    """Finds, by position, the probability of each of `ids` that one of the calls chose there."""
    probs = {}
    for call in calls:
        start = len(call["context"])
        if ids[:start] == call["context"]:
            chosen = zip(ids[start:], call["token_ids"], call["probs"], strict=False)
            for position, (kept, token, prob) in enumerate(chosen, start):
                if kept != token:
                    break
                probs[position] = prob
    return probs
