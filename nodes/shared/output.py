"""Builds the output that every method ends with."""

import uuid
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage

from ..formats import CutOffError, format_of
from ..runtime.run import Run
from ..runtime.settings import Settings
from ..runtime.state import Evidence, Update, Usage, spent_on
from ..sources.citations import cited
from ..sources.claims import false_claims
from ..sources.offsets import with_offsets
from ..text import english
from ..text.extraction import is_marked
from ..text.words import QUESTION_MARK, has_a_result, words_in
from ..voting.candidate import Record
from ..voting.confidence import chance_of_answer, with_chances
from ..voting.selector.features import Features
from ..voting.selector.model import Selector, applicable
from ..voting.tally import CLEAR_MAJORITY
from ..voting.vote import Vote
from .overrule import overruled

_MIN_CHANCE_TO_CITE = 0.25
VERDICT = (
    *("answer", "confidence", "vote_share", "probability", "abstained"),
    *("fields", "unsupported", "citations"),
)
"""The output keys that are copied into a reply's metadata."""


async def conclude(
    run: Run[Any], vote: Vote, result: Update, generated_tokens: int, own_texts: Sequence[str]
) -> Update:
    """Completes a method's output, with a reply if the input was messages.

    `result` has the `answer`, and as `reasoning` the text that gave it. `own_texts` could each be
    sent as the reply, the winner's first. Raises ValueError if a call or an object is invalid, or
    `CutOffError` if it is not whole.
    """
    if "answer" in run.chosen:
        vote, result, own_texts = await run.call(overruled, run, vote, result, own_texts)
    winner = vote.candidates[vote.leader].record
    answer, written = result["answer"], result["reasoning"]
    is_cut_off = winner["finish_reason"] == "length"
    evidence: Evidence = winner.get("evidence", {}) if answer else {}
    form, thought = format_of(run.task), run.task.get("thought", [])
    is_missing = form.is_missing(answer, written, is_cut_off)
    if is_missing and not is_cut_off and (fault := form.fault(run, written)):
        raise ValueError(
            f"None of the model's likeliest answers fits the schema. In the first, "
            f"{fault.message}. It was {written[:200]!r}."
        )
    parts = run.task.get("parts")
    usage = Usage(
        prompt_tokens=parts["tokens"] if parts else len(run.task["token_ids"]) - len(thought),
        generated_tokens=generated_tokens + spent_on(run.task),
    )
    thinking, reply = run.tokenizer.decode(thought) if thought else "", written
    reasoning = thinking or written
    if run.task["thinking"]:
        thinking, _, reply = written.partition(run.chat.close_thinking)
        reply = run.chat.without_thinking_tags(reply)
        answer = run.chat.after_thinking(answer).strip()  # without an answer, it is the whole text
    fields = evidence.get("fields", {})
    fields = with_chances(fields, winner) if run.settings.confidence == "chance" else fields
    output = {
        **result,
        "answer": answer,
        "fields": await run.call(with_offsets, fields, run.task),
        "unsupported": evidence.get("unsupported", []),
        "citations": [],
        "reasoning": reasoning,
        **form.outputs(run, answer, written),
        "answer_format": form.name,
        "usage": usage,
    }
    output |= await _checked(run, vote, output, is_missing=is_missing)
    output |= {key: value for key, value in run.chosen.items() if key != "answer"}
    if run.task["from_messages"]:
        text, reasoning = form.render(run, answer, reply)
        if form.follows_reasoning and (own := _own_reply(run, output, own_texts)):
            text, reasoning = own, ""
        if answer and not output["answer"]:
            text, reasoning = english.NOT_IN_THE_PASSAGES, reply
        hidden = "\n\n".join(filter(None, [thinking.strip(), reasoning.strip()]))
        reason = "length" if is_cut_off or is_missing else "stop"
        output["messages"] = [_reply(text, hidden, reason, output)]
    if is_missing:
        error = CutOffError(
            f"The model did not finish its answer within max_new_tokens="
            f"{run.settings.token_limit}. Raise that, or bound the schema's strings, numbers "
            f"and arrays. It began {written[:200]!r}."
        )
        error.reply = output.get("messages", [None])[0]
        raise error
    return output


def _own_reply(run: Run[Any], output: Record, texts: Sequence[str]) -> str:
    """Returns one of the model's own `texts` as the reply, or "" to send the short answer."""
    wants_own, answer = run.settings.reply == "own", output["answer"]
    if run.settings.reply and not wants_own:
        return ""
    if run.task["thinking"]:  # another path's reply would not follow from the winner's thought
        texts = [run.chat.without_thinking_tags(texts[0].partition(run.chat.close_thinking)[2])]
    prompt = run.tokenizer.decode(run.task["token_ids"])
    # The prompt may ask for the answer in a form, such as a box, that only the model's text has.
    if marked := next((text for text in texts if is_marked(text, answer, prompt)), ""):
        return marked.strip()
    if wants_own or not run.task.get("trial_tokens"):
        return texts[0].strip() * wants_own
    # The short format was only guessed. That is safe for a question with a number as its result,
    # but any other may want an explanation or a whole sentence.
    question = run.task["question"]
    has_a_number = has_a_result(question, answer)
    if has_a_number and QUESTION_MARK.search(question):
        return ""
    stating = (one for one in [*texts[1:], texts[0]] if {*words_in(answer)} <= {*words_in(one)})
    is_doubtful = output["vote_share"] < CLEAR_MAJORITY and not has_a_number
    return next(stating, texts[0] * is_doubtful).strip()


async def _checked(run: Run[Any], vote: Vote, output: Record, *, is_missing: bool) -> Update:
    """Holds the answer to the tools' results and the passages, and then says how sure it is."""
    keys, checks, must_cite = Update(), Features(), "passages" in run.task and not is_missing
    is_in_words = (
        format_of(run.task).is_in_words(run, output["answer"]) and not output["tool_calls"]
    )
    reply = output["answer"] if is_in_words else ""
    if claims := await run.call(false_claims, reply, run.task, run.settings.tools):
        keys["unsupported"], checks["claims_falsely"] = [*output["unsupported"], *claims], 1.0
    if must_cite:
        keys["citations"], found = await cited(run, output)
        checks |= found
    task: Any = {key: value for key, value in run.task.items() if key != "checks"}
    task |= {"algorithm": output["algorithm"]} | ({"checks": checks} if checks else {})
    keys |= await run.call(how_sure, vote, run.strategies.selector, run.settings, task)
    is_doubtful = "is_cited" in checks and chance_of_answer(vote, task) < _MIN_CHANCE_TO_CITE
    if must_cite and not output["tool_calls"] and (is_doubtful or not keys["citations"]):
        keys |= _withheld(task)
    return keys | {"prepared_task": task}


def _withheld(task: Record) -> Update:
    """Abstains for want of a source. A label, an object or a summary is still given."""
    is_a_request = "support" not in task and any(map(str.strip, task["passages"]))
    is_kept = format_of(task).must_be_whole or is_a_request
    blank = {} if is_kept else {"answer": "", "unsupported": []}
    return {"abstained": True, "confidence": 0.0, "citations": [], **blank}


def how_sure(vote: Vote, selector: Selector | None, settings: Settings, task: Record) -> Update:
    """Returns the output keys `confidence`, `vote_share`, `probability` and `abstained`.

    Under a selector for fields, one unlikely field is enough to abstain.
    """
    selector = applicable(selector, settings, task)
    probability = selector and selector._probability(vote)
    chance = chance_of_answer(vote, task) if probability is None else probability
    chance /= 1 + task.get("checks", {}).get("is_disputed", 0)  # either passage may be right
    is_by_field = selector and selector.by_field and vote.backers
    evidence = vote.candidates[vote.leader].record.get("evidence", {}) if is_by_field else {}
    of_fields = (field["probability"] for field in evidence.get("fields", {}).values())
    confidence = chance if settings.confidence == "chance" else vote.share
    whole = confidence if probability is None else probability
    least = min((one for one in of_fields if one is not None), default=whole)
    return {
        "confidence": confidence,
        "vote_share": vote.share,
        "probability": probability,
        "abstained": least < (settings.min_probability or 0),
    }


def reply_in(output: Record) -> AIMessage:
    """Returns an output's reply, which a node of the user's may have left out or written bare."""
    reply = output["messages"][-1]
    if not isinstance(reply, AIMessage):
        reply = AIMessage(output["answer"], tool_calls=output.get("tool_calls", []))
    if "finish_reason" in reply.response_metadata and reply.usage_metadata:
        return reply
    known = {"usage": Usage(prompt_tokens=0, generated_tokens=0), **output}
    whole = _reply("", "", "stop", {**known, "tool_calls": reply.tool_calls})
    metadata = {**whole.response_metadata, **reply.response_metadata}
    return reply.model_copy(
        update={"response_metadata": metadata, "usage_metadata": whole.usage_metadata}
    )


def _reply(text: str, reasoning: str, finish_reason: str, output: Record) -> AIMessage:
    usage, calls = output["usage"], output["tool_calls"]
    return AIMessage(
        text,
        # With an id, the messages stream does not send the reply again when a parent passes it on.
        id=str(uuid.uuid4()),
        tool_calls=calls,
        # LangChain shows this as a reasoning block, and `content` stays a string.
        additional_kwargs={"reasoning_content": reasoning} if reasoning else {},
        response_metadata={
            **{key: output[key] for key in (*VERDICT, "answer_format") if key in output},
            "finish_reason": "tool_calls" if calls else finish_reason,
        },
        usage_metadata={
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": usage["generated_tokens"],
            "total_tokens": usage["prompt_tokens"] + usage["generated_tokens"],
        },
    )
