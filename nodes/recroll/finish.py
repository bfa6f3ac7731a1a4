"""The finish node: picks the round whose answer is returned."""

from ..answers.conclusion import conclude
from ..answers.formats import format_of
from ..runtime.state import Update
from ..selection.applying import applicable
from .choosing import choose_round
from .state import RecRollState, add_rounds
from .strategies import RecRollRun, Strategies, is_adaptive
from .trace.rollback import apply_edits


async def finish(state: RecRollState, run: RecRollRun, *, strategies: Strategies) -> Update:
    """Returns the best candidate answer, or else the last summary."""
    edits = apply_edits(state, run, strategies)
    rounds = add_rounds(state["history"], [edits.get("history", [])])
    task = state["task"]
    adapts = is_adaptive(run, strategies, task)
    rule = run.settings.final_answer or ("supported" if adapts else "last")
    form, selector = format_of(task), applicable(strategies.selector, run.settings, task)
    vote = await run.call(choose_round, form, task["question"], rounds, rule, selector)
    chosen = rounds[vote.leader]
    if form.name == "short":
        summaries = (r["summary"] for r in reversed(rounds) if r["summary"])
        fallback = chosen["text"].strip() if adapts else next(summaries, "")
        written = chosen["kept_text"] + chosen["text"]
    else:
        fallback, written = "" if form.must_be_whole else chosen["text"].strip(), chosen["text"]
    shared = conclude(
        run,
        task,
        decoded_by="recroll",
        answer=chosen["answer"] or fallback,
        confidence=vote.confidence,
        probability=selector and await run.call(selector._probability, vote),
        written=written,
        is_cut_off=chosen["finish_reason"] == "length",
        generated_tokens=sum(played["generated_tokens"] for played in rounds),
    )
    return {**shared, **edits, "rounds": rounds}
