import pytest

from backtrail.llm_backends import Request, ScriptedBackend


def run(backend, text, **options):
    tokenizer = backend.load_tokenizer()
    tokens = list(backend.stream(Request(tokenizer.encode(text), max_new_tokens=5, **options)))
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
