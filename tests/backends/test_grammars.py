import json
import math
import re

import pytest
from transformers import LlamaTokenizer

from backtrail.llm_backends import Request, TransformersBackend
from backtrail.llm_backends.common.grammars import check_grammar
from backtrail.llm_backends.protocol import Grammar
from support import plain
from support.models import (
    END,
    TURN,
    count_passes,
    run_together,
    tiny_model,
    tiny_tokenizer,
)

TOKENIZER = tiny_tokenizer()
THINK = 259
PROMPT = [5, 6, 7]
FORM = 'start: "age: " /[0-9]/ ", grade: " /[a-c]/'


def encode(text):
    return TOKENIZER.encode(text, add_special_tokens=False)


def request(lark, written=(), count=60, **options):
    grammar = Grammar(lark, len(PROMPT))
    return Request([*PROMPT, *written], max_new_tokens=count, grammar=grammar, **options)


def run(backend, *args, **options):
    return list(backend.stream(request(*args, **options)))


def ids(tokens):
    return [token.id for token in tokens]


def assert_fills_the_form(tokens, model):
    context = list(PROMPT)
    places = [*"age: ", "0123456789", *", grade: ", "abc"]
    for token, choices in zip(tokens[:-1], map(encode, places), strict=True):
        probs = plain.next_probs(model, context)[choices]
        first, second, *_ = [*sorted((probs / probs.sum()).tolist(), reverse=True), 0.0]
        assert token.id == choices[probs.argmax()]
        assert (token.prob, token.gap) == pytest.approx((first, first - second), abs=1e-4)
        assert token.allowed == pytest.approx(probs.sum().item(), rel=1e-2)
        assert len(choices) > 1 or (token.prob, token.gap) == (1.0, 1.0)
        context.append(token.id)
    assert (tokens[-1].id, tokens[-1].prob, tokens[-1].gap) == (END, 1.0, 1.0)


@pytest.mark.parametrize(
    ("family", "options", "expected_passes"),
    [
        ("llama", {}, 2),
        ("bloom", {"num_key_value_heads": None}, 2),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, 2),
        ("mamba", {}, 2),
        ("minimax", {"num_local_experts": 2}, 2),
    ],
)
def test_scores_are_renormalised_and_forced_tokens_share_a_pass(family, options, expected_passes):
    model = tiny_model(family, **options)
    passes = count_passes(model)
    tokens = run(TransformersBackend.from_model(model, TOKENIZER), FORM)
    assert len(passes) == expected_passes
    assert_fills_the_form(tokens, model)


def test_a_recurrent_model_off_the_fast_path_takes_forced_tokens_one_by_one():
    model = tiny_model("mamba")
    model.lm_head.forward = model.lm_head.forward  # as device_map wraps it
    passes = count_passes(model)
    tokens = run(TransformersBackend.from_model(model, TOKENIZER), FORM)
    assert len(passes) == 11
    assert_fills_the_form(tokens, model)


def test_a_batch_mixes_grammars_and_free_text(backend, model):
    passes = count_passes(model, delay=0.02)
    free = Request(PROMPT, max_new_tokens=3)
    *forms, text = run_together(backend, [*[request(FORM)] * 6, free])
    assert len(passes) < 7
    plain.assert_greedy(text, model, PROMPT, 3)
    assert {token.allowed for token in text} == {1.0}
    for tokens in forms:
        assert_fills_the_form(tokens, model)


def test_guessed_tokens_obey_the_grammar(tiny_folder, backend):
    lark = "start: /[ab]{40}/"
    guessing = TransformersBackend(tiny_folder, dtype="float32")
    assert ids(run(guessing, lark)) == ids(run(backend, lark))


def test_a_fork_continues_from_any_place(backend):
    whole = ids(run(backend, FORM))
    for place in range(len(whole)):
        assert ids(run(backend, FORM, whole[:place])) == whole[place:]
        assert ids(run(backend, FORM, count=place + 1)) == whole[: place + 1]


def test_ranks_past_the_allowed_tokens_have_no_probability(backend):
    choice, end = run(backend, "start: /[ab]/", ranks=(1, 2, 3))
    assert set(ids(choice.alternatives[:2])) == set(encode("ab"))
    assert [t.prob for t in choice.alternatives] == pytest.approx([choice.prob, 1 - choice.prob, 0])
    assert [t.prob for t in end.alternatives] == [1, 0, 0]


def test_each_end_token_is_allowed_just_where_the_text_is_complete(model):
    model.generation_config.eos_token_id = [END, TURN]
    backend = TransformersBackend.from_model(model, TOKENIZER)

    def allowed(text):
        [token] = run(backend, 'start: "a" /[bc]/ "d"?', encode(text), 1, ranks=range(1, 6))
        return {other.id for other in token.alternatives if other.prob}

    assert allowed("a") == set(encode("bc"))
    assert allowed("ab") == {END, TURN, *encode("d")}


def test_markers_come_by_id_and_their_text_stays_text(backend):
    tokens = run(backend, f'start: <[{THINK}]> <[{TURN}]> "<think></s>é"')
    spelt = [token for character in "<think></s>é" for token in encode(character)]
    assert ids(tokens) == [THINK, TURN, *spelt, END]


def test_an_added_token_that_looks_like_text_can_be_a_marker():
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["[CALL]"])
    backend = TransformersBackend.from_model(tiny_model(vocab_size=300), tokenizer)
    assert ids(run(backend, 'start: <[260]> "a"')) == [260, *encode("a"), END]


def test_sentencepiece_adds_no_space_to_forced_text():
    words = ["<unk>", "<s>", "</s>", "▁", "a", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = LlamaTokenizer(vocab={w: i for i, w in enumerate(words)}, merges=[("▁", "a")])
    backend = TransformersBackend.from_model(tiny_model(vocab_size=262, eos_token_id=2), tokenizer)
    assert ids(run(backend, 'start: "a aé"')) == [4, 5, 6 + 0xC3, 6 + 0xA9, 2]


@pytest.mark.parametrize("limits", [{}, {"top_k": 50}, {"top_p": 0.99}])
def test_samples_fit_the_schema(backend, limits):
    schema = {"type": "integer", "minimum": 10, "maximum": 500}
    lark = f"start: %json {json.dumps(schema)}"
    requests = [request(lark, temperature=2.0, seed=seed, **limits) for seed in range(20)]
    results = run_together(backend, requests)
    numbers = {json.loads(TOKENIZER.decode(ids(tokens[:-1]))) for tokens in results}
    assert len(numbers) > 5
    assert all(10 <= number <= 500 for number in numbers)
    assert all(0 < token.prob <= 1 for tokens in results for token in tokens)


def test_a_grammar_that_fails_ends_only_its_request(backend, model):
    count_passes(model, delay=0.005)
    healthy = backend.stream(Request(PROMPT, max_new_tokens=30))
    first = next(healthy)
    with pytest.raises(ValueError, match="grammar has failed"):
        run(backend, FORM, encode("name"))
    too_wide = " | ".join(f'"b" "{number}"' for number in range(2500))
    with pytest.raises(ValueError, match="grammar has failed"):
        run(backend, f"start: /[xy]/ /[xy]/ /[xy]/ wide\nwide: {too_wide}")
    plain.assert_greedy([first, *healthy], model, PROMPT, 30)


@pytest.mark.parametrize(
    ("lark", "cause"),
    [
        ("start: missing", "missing"),
        ("start: <[999]>", "999"),
        ('start: %json {"type": "array", "uniqueItems": true}', "uniqueItems"),
        ('start: %json {"not": {}, "x-guidance": {"lenient": true}}', "not"),
    ],
)
def test_a_grammar_that_cannot_be_enforced_is_refused(backend, lark, cause):
    with pytest.raises(ValueError, match=f"cannot be enforced.*{cause}"):
        check_grammar(backend, lark)
    with pytest.raises(ValueError, match=cause):
        run(backend, lark)


def test_a_backend_without_grammars_is_refused_by_name():
    class Homemade:
        pass

    with pytest.raises(ValueError, match="Homemade cannot"):
        check_grammar(Homemade(), FORM)


def test_the_real_model_spells_forced_text_as_usual(smol, smol_backend):
    _, tokenizer = smol
    tokens = run(smol_backend, 'start: "The weather in Paris is " ("warm" | "cold")')
    assert re.fullmatch("The weather in Paris is (warm|cold)", tokenizer.decode(ids(tokens[:-1])))
    assert ids(tokens[:5]) == tokenizer.encode("The weather in Paris is")
    assert math.prod(token.prob for token in tokens[:5]) == 1.0
