from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.llm_backends import Request
from backtrail.nodes.recroll.sampling import request_seed
from support import plain

QUESTION = "Tom has 5 apples and buys 7 more. How many has he now?"
LIMITS = {"max_rounds": 2, "max_new_tokens": 12, "max_summary_tokens": 8, "max_answer_tokens": 3}


def test_the_next_round_is_a_fresh_run_from_the_prompt_and_the_summary(smol, smol_backend):
    model, tokenizer = smol
    settings = RecRollSettings.paper(**LIMITS, temperature=0, summary_template="{summary}")
    first, second = create_recroll(smol_backend, settings).invoke({"question": QUESTION})["rounds"]
    context = plain.chat_ids(tokenizer, QUESTION) + tokenizer.encode(first["summary"])
    assert first["summary"]
    assert second["text"]
    assert second["context_tokens"] == len(context)
    assert second["text"] == tokenizer.decode(plain.ids_of(plain.greedy(model, context, 12)))


def test_a_sampled_round_is_one_too(smol, smol_backend):
    _, tokenizer = smol
    settings = RecRollSettings(**LIMITS, seed=5)
    first, second = create_recroll(smol_backend, settings).invoke({"question": QUESTION})["rounds"]
    notes = settings.summary_template.replace("{summary}", first["summary"])
    context = plain.chat_ids(tokenizer, QUESTION) + tokenizer.encode(notes)
    smol_backend.clear_cache()
    seed = request_seed(5, 2, "reasoning")
    fresh = smol_backend.stream(Request(context, max_new_tokens=12, temperature=0.6, seed=seed))
    assert second["text"] == tokenizer.decode([t.id for t in fresh], skip_special_tokens=True)
