import json

import pytest

from backtrail.llm_backends import Request, ScriptedBackend
from backtrail.llm_backends.common.grammars import check_grammar
from backtrail.llm_backends.protocol import Grammar


def run(backend, text, count=5, **options):
    tokenizer = backend.load_tokenizer()
    tokens = list(backend.stream(Request(tokenizer.encode(text), max_new_tokens=count, **options)))
    return [tokenizer.decode([token.id]) for token in tokens], tokens


def test_the_gap_is_between_the_top_two():
    backend = ScriptedBackend({"?": {"c": 0.1, "a": 0.6, "b": 0.3}})
    texts, (first, _) = run(backend, "why?", ranks=(3, 4))
    assert texts == ["a", ScriptedBackend.END]
    assert (first.prob, first.gap) == pytest.approx((0.6, 0.3))
    assert [token.prob for token in first.alternatives] == [0.1, 0.0]


def test_the_longest_ending_wins():
    texts, _ = run(ScriptedBackend({"": "x", "xx": " done", " done": ScriptedBackend.END}), "go")
    assert texts == ["x", "x", " done", "<end>"]


def test_sampling_is_seeded():
    backend = ScriptedBackend({"": {"a": 0.5, "b": 0.5}})
    runs = [run(backend, "go", temperature=1.0, seed=seed)[0] for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize("bad", [{"a": 0.8, "b": 0.8}, {"a": -0.1, "b": 0.5}, {}, ""])
def test_a_bad_distribution_is_named(bad):
    with pytest.raises(ValueError, match="after 'go'"):
        ScriptedBackend({"go": bad})


def test_the_tokens_that_a_grammar_allows_keep_their_relative_probabilities():
    backend = ScriptedBackend({"?": {"maybe": 0.5, "yes": 0.3, "no": 0.1}, "yes": " sir"})
    grammar = Grammar('start: ("yes" | "no") "!"', 1)
    texts, (choice, forced, _) = run(backend, "?", grammar=grammar, ranks=(2, 3))
    assert texts == ["yes", "!", "<end>"]
    assert (choice.prob, choice.gap, choice.allowed) == pytest.approx((0.75, 0.5, 0.4))
    assert [token.prob for token in choice.alternatives] == pytest.approx([0.25, 0])
    assert (forced.prob, forced.gap, forced.allowed) == (1, 1, 0)
    assert run(backend, "?n", grammar=grammar)[0] == ["o", "!", "<end>"]


def test_a_grammar_can_name_a_scripted_token_by_id():
    backend = ScriptedBackend({"never": "<call>"})
    [call] = backend.load_tokenizer().encode("<call>")
    texts, _ = run(backend, "?", 9, grammar=Grammar(f'start: <[{call}]> "<[9]>"', 1))
    assert texts == ["<call>", *"<[9]>", "<end>"]


def test_unscripted_json_ends_soon():
    properties = {
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 17},
        "pet": {"enum": ["猫", "狗"]},
        "tags": {"type": "array", "items": {"type": "boolean"}, "minItems": 1},
        "more": {"type": "object"},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    grammar = Grammar(f"start: %json {json.dumps(schema)}", 1)
    texts, _ = run(ScriptedBackend({}), "?", 99, grammar=grammar)
    expected = {"name": "", "age": 100, "pet": "猫", "tags": [False], "more": {}}
    assert json.loads("".join(texts[:-1])) == expected


def test_a_bad_grammar_is_refused():
    with pytest.raises(ValueError, match="missing"):
        check_grammar(ScriptedBackend({}), "start: missing")
