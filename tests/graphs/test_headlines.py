"""What a person sees of a run in Studio: each update's headline, and no scratch keys."""

import json

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.nodes.runtime.headline import quoted
from support.scripts import RETRY, Recording, thread

QUESTION = {"question": "Who?"}


def headlines(graph, **options):
    chunks = graph.stream(QUESTION, stream_mode="updates", subgraphs=True, **options)
    updates = [update for _, chunk in chunks for update in chunk.values()]
    assert {next(iter(update)) for update in updates} == {"headline"}
    return [update["headline"] for update in updates]


def test_gcots_headlines(gcot):
    first, *middle, review, last = headlines(gcot())
    assert first.endswith("format is short. Next: paths 1 at 'Von', 2 at 'No'.")
    assert set(middle) >= {
        "Path 1 pauses at a valley; it forks into 1.1, 1.2.",
        "Path 1.2 ends after 3 tokens.",
        "Path 1 forked at 'Miller'; 1 of 2 says 'yes', 1 says 'no'.",
        "Path 2 says 'no'.",
    }
    assert review == "So far 2 of 3 say 'no', 1 says 'yes'. No branch is left."
    assert last == "Answer 'no', confidence 58%, from 2 of 3 paths."


def test_recrolls_headlines():
    graph = create_recroll(
        Recording({**RETRY, "First,": "d\n\n"}),
        RecRollSettings(answer_format="short", max_rounds=2),
        verifier=lambda attempt: (0, "Too low") if attempt.round == 1 else True,
    )
    assert headlines(graph) == [
        "The prompt has 10 tokens, and the answer's format is short. The policy is adaptive.",
        "Round 1 ends after 3 tokens, and says '4'.",
        "The verifier gives 0 ('Too low'); a rollback would keep 0 of 3 segments.",
        "Round 1 meets no criterion for stopping.",
        "Round 2 (inform) keeps 0 segments, and reads 'Too low'.",
        "Round 2 ends after 2 tokens, and says '5'.",
        "The verifier gives 1; a rollback would keep 0 of 3 segments.",
        "The run stops after round 2: verified.",
        "Answer '5', confidence 93%, after 2 rounds.",
    ]


def test_a_models_text_stays_one_short_harmless_line():
    assert quoted("a\n\x1b[2J" + "b" * 99) == "'a\\n\\x1b[2J" + "b" * 34 + "…'"


def test_a_finished_state_holds_each_token_once_and_no_scratch(create, saver):
    graph = create(checkpointer=saver)
    graph.invoke(QUESTION, thread())
    state = graph.get_state(thread()).values
    assert next(iter(state)) == "headline"
    assert not {"deferred", "paused", "search_tokens", "plan"} & state.keys()
    holders = [key for key, value in state.items() if '"probs"' in json.dumps(value)]
    assert holders in (["paths"], ["rounds"])
