import pytest
import torch
from tokenizers.processors import TemplateProcessing
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification

from backtrail.graphs import RecRollSettings, create_recroll
from backtrail.graphs.recroll import create_recroll_gcot
from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.auxiliary.nli import WordRanker
from backtrail.nodes.decoding.generate import derive_seed
from support import plain
from support.models import END, SMOL, count_passes, tiny_tokenizer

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
    settings = RecRollSettings(**LIMITS, seed=5, traceback="start")
    first, second = create_recroll(smol_backend, settings).invoke({"question": QUESTION})["rounds"]
    notes = settings.summary_template.replace("{summary}", first["summary"])
    context = plain.chat_ids(tokenizer, QUESTION) + tokenizer.encode(notes)
    smol_backend.clear_cache()
    seed = derive_seed(5, 2, "generate")
    fresh = smol_backend.stream(Request(context, max_new_tokens=12, temperature=0.6, seed=seed))
    assert second["text"] == tokenizer.decode([t.id for t in fresh], skip_special_tokens=True)


@pytest.mark.slow
def test_a_partial_rollback_continues_from_the_cache(smol):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32), smol[1]
    passes = count_passes(model)
    backend, kept = TransformersBackend.from_model(model, tokenizer), []

    def feedback(attempt):
        kept.append([token for s in attempt.segments[:6] for token in s.token_ids])
        if attempt.round == 1:
            passes.clear()
        return " (check this)"

    settings = RecRollSettings(
        **LIMITS, temperature=0, segment_by="token", summary_template="{summary}"
    )
    graph = create_recroll(backend, settings, traceback=lambda a: 6, feedback=feedback)
    second = graph.invoke({"question": QUESTION})["rounds"][1]
    summary = tokenizer.encode(" (check this)")
    assert any(rows[-len(summary) :] == summary for rows in passes)
    assert max(map(len, passes)) <= len(tokenizer.encode(settings.answer_template)) + 2
    context = plain.chat_ids(tokenizer, QUESTION) + kept[0] + summary
    assert second["text"] == tokenizer.decode(plain.ids_of(plain.greedy(model, context, 12)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"traceback": "valley", "feedback": "carry_over", "criteria": "stable"},
        {"traceback": "least_confident", "feedback": "summary", "criteria": "confident,budget"},
        {"traceback": "model", "feedback": "informed_summary"},
        {"traceback": "verifier", "feedback": "verifier"},
    ],
    ids=str,
)
def test_every_strategy_on_the_real_model(smol_backend, options):
    settings = {**LIMITS, "max_new_tokens": 40, "segment_by": "sentence", "min_confidence": 1}
    graph = create_recroll(
        smol_backend, RecRollSettings(**settings, **options), verifier=lambda a: (0, "Add.", 0)
    )
    first, second = graph.invoke({"question": QUESTION})["rounds"]
    assert first["summary"]
    assert first["summary"] in second["kept_text"]


@pytest.mark.slow
def test_recroll_over_gcot_on_the_real_model(smol_backend):
    limits = {**LIMITS, "max_answer_tokens": 12}
    settings = RecRollSettings(**limits, generate_context={"k": 3}, min_confidence=0.4)
    question = {"question": "What is the capital of France?"}
    result = create_recroll_gcot(smol_backend, settings).invoke(question)
    assert ("Paris" in result["answer"], result["stop_reason"]) == (True, "vote")


@pytest.mark.slow
def test_sdlg_with_a_real_nli_model(smol_backend):
    settings = RecRollSettings(**{**LIMITS, "max_rounds": 3}, temperature=0, traceback="sdlg")
    rounds = create_recroll(smol_backend, settings).invoke({"question": QUESTION})["rounds"]
    assert len({played["rollback_to"] for played in rounds}) == 3
    assert len({played["kept_text"] + played["text"] for played in rounds}) == 3


@pytest.mark.parametrize("family", ["bart", "bert"])
def test_word_importance_is_embedding_times_gradient(tmp_path, family):
    labels = {"id2label": {0: "ENTAILMENT", 1: "CONTRADICTION"}, "eos_token_id": END}
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if family == "bart":
        sizes |= {"decoder_layers": 1, "decoder_attention_heads": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, vocab_size=260, **sizes, **labels)
    nli, tokenizer = AutoModelForSequenceClassification.from_config(config).eval(), tiny_tokenizer()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "$A </s>", "$A </s> $B </s>", [("</s>", END)]
    )
    nli.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    text, embedded = "a b c d e", []
    encoder = nli.model.encoder if family == "bart" else nli
    encoder.get_input_embeddings().register_forward_hook(lambda *call: embedded.append(call[2]))
    logits = nli(**tokenizer(text, text, return_tensors="pt")).logits
    embedded[0].retain_grad()
    torch.nn.functional.cross_entropy(logits, torch.tensor([1])).backward()
    scores = (embedded[0] * embedded[0].grad)[0, :9:2].norm(dim=-1)
    expected = [(2 * i, 2 * i + 1) for i in scores.argsort(descending=True).tolist()]
    assert WordRanker(str(tmp_path))(text) == expected
