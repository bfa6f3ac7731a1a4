import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.llm_backends.auxiliary.embeddings import DEFAULT_EMBEDDING_MODEL, embed
from backtrail.nodes import cluster_answers
from backtrail.nodes.decoding.valleys import geometric_mean, valleys
from backtrail.nodes.gcot.equations import fibonacci_ranks, path_confidence, span_align
from backtrail.nodes.voting.clusters import cosine
from support.scripts import Vectors


def test_fibonacci_ranks():
    assert fibonacci_ranks(1) == [1]
    assert fibonacci_ranks(10) == [1, 2, 3, 5, 8, 13, 21, 34, 55, 89]


@pytest.mark.parametrize(
    ("probs", "valley"),
    [
        ([], None),
        ([0.9, 0.1, 0.9], None),  # before the third token
        ([0.9, 0.5, 0.1, 0.9], 3),
        ([0.9, 0.5, 0.1], 3),  # the last token needs no rise after it
        ([0.9, 0.5, 0.15, 0.1, 0.9], 4),
        ([0.9, 0.5, 0.2, 0.9], None),  # not below delta
        ([0.9, 0.5, 0.1, 0.1, 0.9], None),  # not strict
        ([0.9, 0.9, 0.19, 0.9, 0.01, 0.9], 3),  # the first, not the deepest
    ],
)
def test_first_valley(probs, valley):
    assert next(iter(valleys(probs, delta=0.2)), None) == valley


def test_path_confidence():
    assert path_confidence(3, 15, [0.9, 0.3]) == pytest.approx(0.3)  # ln 4 / ln 16 = 1/2
    assert path_confidence(1, 1, [0.4]) == 0.4
    assert path_confidence(0, 0, [0.4]) == path_confidence(3, 3, []) == 0


def test_span_align():
    path = [(" Red", 0.1), (" fox", 0.2), (",", 0.9), (" red", 0.3), (" old", 0.9), (" fox", 0.4)]
    answer = [(" a", 0.9), (" RED", 0.5), (" fox", 0.6), (".", 0.9)]
    assert span_align(path, answer, mean=False) == pytest.approx((0.7 + 1.1) / 2)
    assert span_align(path, answer, mean=True) == pytest.approx(((0.7 + 0.3) / 2 + 1.1) / 2)
    assert span_align(path, [(" cat", 0.9), (",", 0.9)], mean=True) == 0


def test_span_align_takes_the_later_of_two_equally_long_subsequences():
    assert span_align([("a", 0.1), ("b", 0.2)], [("b", 0.4), ("a", 0.8)], mean=False) == 0.2 + 0.4


def test_geometric_mean():
    assert geometric_mean([0.9, 0.1]) == pytest.approx(0.3)
    assert geometric_mean([]) == geometric_mean([0.5, 0.0]) == 0


def test_cosine():
    assert cosine([3, 4], [4, 3]) == pytest.approx(24 / 25)
    assert cosine([0, 0], [4, 3]) == 0


def test_an_answer_joins_the_first_cluster_whose_first_answer_is_close():
    degrees = {"a": 0, "b": 30, "c": 50, "d": 35}  # cos 36.9 degrees is 0.8
    angles = {text: math.radians(angle) for text, angle in degrees.items()}
    embeddings = Vectors({t: [2 * math.cos(a), 2 * math.sin(a)] for t, a in angles.items()})
    answers, confidences = ["a", "b", " ", "c", "d"], [1, 2, 9, 4, 8]
    assert cluster_answers(answers, confidences, embeddings=embeddings, match_facts=False) == [
        {"answer": "a", "confidence": 11, "paths": [0, 1, 4]},
        {"answer": "c", "confidence": 4, "paths": [3]},
    ]


@given(
    st.lists(st.sampled_from(["", " ", "a", "no", "18", "$18", "答え"]) | st.text()),
    st.floats(0, 1),
    st.booleans(),
)
def test_each_answer_that_is_not_blank_is_in_one_cluster(answers, tau, match_facts):
    options = {"embeddings": Vectors(), "tau": tau, "match_facts": match_facts}
    clusters = cluster_answers(answers, [0.5] * len(answers), **options)
    members = sorted(index for cluster in clusters for index in cluster["paths"])
    assert members == [index for index, answer in enumerate(answers) if answer.strip()]


@pytest.mark.parametrize(
    ("confidences", "tau", "cause"),
    [([], 0.8, "1 answers but 0"), ([math.nan], 0.8, "finite"), ([1], 80, "tau")],
)
def test_bad_arguments(confidences, tau, cause):
    with pytest.raises(ValueError, match=cause):
        cluster_answers(["a"], confidences, tau=tau)


@pytest.mark.slow
def test_the_default_embedder_gives_the_vectors_of_sentence_transformers():
    from langchain_huggingface import HuggingFaceEmbeddings

    texts = ["", " Two\nlines ", "Größe 东京", "word " * 400, *map(str, range(40))]
    theirs = HuggingFaceEmbeddings(model_name=DEFAULT_EMBEDDING_MODEL).embed_documents(texts)
    for ours, vector in zip(embed(texts, None), theirs, strict=True):
        assert ours == pytest.approx(vector, abs=1e-5)


def test_the_default_embeddings():
    clusters = cluster_answers(["It is Paris.", "A blue whale", "It's Paris"], [1, 1, 1])
    assert [cluster["paths"] for cluster in clusters] == [[0, 2], [1]]
