import pytest

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.llm_backends.auxiliary.embeddings import default_embeddings
from support import plain
from support.models import count_passes
from support.scripts import Vectors, both_ways


@pytest.mark.slow
@pytest.mark.parametrize(
    ("question", "new_tokens", "answer_tokens"),
    [("Who wrote Dracula?", 8, 4), ("I have 3 bags of 4 pears and eat 5. How many?", 16, 6)],
)
def test_the_paper_settings_match_the_plain_implementation(
    smol, smol_backend, question, new_tokens, answer_tokens
):
    settings = GCoTSettings.paper(max_new_tokens=new_tokens, max_answer_tokens=answer_tokens)
    result = create_gcot(smol_backend, settings).invoke({"question": question})
    expected = plain.gcot(*smol, default_embeddings(), question, new_tokens, answer_tokens)

    assert len(expected["paths"]) > 10, "the question must cause some backtracking"
    for path, plain_path in zip(result["paths"], expected["paths"], strict=True):
        assert path["confidence"] == pytest.approx(plain_path.pop("confidence"), abs=1e-4)
        assert {key: path[key] for key in plain_path} == plain_path
    assert [cluster["paths"] for cluster in result["clusters"]] == expected["clusters"]
    assert result["best_path"] == expected["best_path"]
    assert result["answer"] == expected["paths"][expected["best_path"]]["answer"]
    assert result["confidence"] == pytest.approx(expected["confidence"], abs=1e-4)


@both_ways
def test_branches_share_passes_and_the_prompt_is_prefilled_once(backend, model, call):
    passes = count_passes(model, delay=0.05)
    settings = GCoTSettings.paper(max_new_tokens=30, max_answer_tokens=5)
    result = call(create_gcot(backend, settings, embeddings=Vectors()), {"question": "~" * 300})

    [tilde] = backend.load_tokenizer().encode("~")
    assert [rows.count(tilde) for rows in passes if rows.count(tilde) > 50] == [300]
    paths, usage = len(result["paths"]), result["usage"]
    assert paths > 10
    assert len(passes) < usage["generated_tokens"] / 7
    # Each token runs once: no path is prefilled again for its fork or its answer.
    template = len(settings.answer_template)
    assert sum(map(len, passes)) <= sum(usage.values()) + paths * (template + 3)
