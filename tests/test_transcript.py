"""Text from tokens, and RecRoll's segments of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import LlamaTokenizer

from backtrail.llm_backends import Token, TransformersBackend
from backtrail.nodes.decoding.transcript import Transcript
from backtrail.nodes.recroll.generate import split_segments, starts_by_unit
from support.models import tiny_model


@pytest.fixture(scope="module")
def tokenizer(smol_backend):
    return smol_backend.load_tokenizer()


def transcribe(tokenizer, ids, context=(1,), **options):
    transcript = Transcript(tokenizer, context, **{"max_tokens": 999, **options})
    for token in ids:
        if not transcript.finish_reason:
            transcript.add(Token(token, 1.0, 1.0))
    return transcript


@given(
    st.text("ab .\né語🦉"),
    st.integers(1, 40),
    st.sampled_from(["paragraph", "line", "sentence", "token"]),
)
def test_no_piece_or_segment_splits_a_character(tokenizer, text, limit, unit):
    ids = tokenizer.encode(text)
    transcript = transcribe(tokenizer, ids, max_tokens=limit)
    assert "".join(transcript.pieces) == tokenizer.decode(ids[:limit]).rstrip("\ufffd")
    segments = split_segments(transcript, starts_by_unit(transcript, unit))
    assert text.startswith("".join(segment["text"] for segment in segments))
    for segment in segments:
        assert tokenizer.decode(segment["token_ids"]) == segment["text"] != ""


@pytest.mark.parametrize(
    ("text", "stop", "kept"),
    [
        ("one two three", [" two"], "one"),
        ("one two three", ["wo th"], "one t"),
        ("def double(n):\n    return", ["\n"], "def double(n):"),
        ("f(x);", [";"], "f(x)"),
        ("one two three", ["three", "two three"], "one"),
        ("one two three", ["two four"], "one two three"),
        ("語🦉x", ["🦉"], "語"),
    ],
)
def test_the_text_before_a_stop_string_stays_and_its_tokens_spell_it(tokenizer, text, stop, kept):
    transcript = transcribe(tokenizer, tokenizer.encode(text), stop=stop)
    assert transcript.text == tokenizer.decode(transcript.token_ids) == kept


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("paragraph", ["\n\nOne.\nTwo.\n\n", "Three. Four 3.5\n\n"]),
        ("sentence", ["1. Use e.g. this one.", " Is it 3.5?", " Yes\n", "好。", "No."]),
        ("token", ["Hello", " world", "."]),
        ("line", ["\n\nOne.\n", "Two.\n\n", "Three. Four 3.5\n\n"]),
    ],
)
def test_segments(tokenizer, unit, expected):
    transcript = transcribe(tokenizer, tokenizer.encode("".join(expected)))
    assert [
        segment["text"] for segment in split_segments(transcript, starts_by_unit(transcript, unit))
    ] == expected


@pytest.fixture(scope="module")
def sentencepiece():
    words = ["<unk>", "<s>", "</s>", "▁", "a", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    stock = LlamaTokenizer(vocab={word: i for i, word in enumerate(words)}, merges=[("▁", "a")])
    return TransformersBackend.from_model(tiny_model(), stock).load_tokenizer()


def test_sentencepiece_keeps_its_spaces_and_its_bytes(sentencepiece):
    acute = [6 + byte for byte in "é".encode()]
    transcript = transcribe(sentencepiece, [5, 3, *acute, *acute, 5], context=[4])
    assert transcript.pieces == [" a", " ", "", "é", "", "é", " a"]
    assert transcript.offsets == [0, 2, 3, 3, 4, 4, 5, 7]
    assert (transcript.token_at(3), transcript.tokens_of(3, 4)) == (3, range(2, 4))
    assert (transcript.boundary_before(3), transcript.offset_of(99)) == (2, 7)


def test_a_token_that_is_cut_gains_no_space_in_sentencepiece():
    words = ["<unk>", "<s>", "</s>", "▁", "a", "b", "ab", "▁a", "<0x0A>"]
    vocab = {word: i for i, word in enumerate(words)}
    stock = LlamaTokenizer(vocab=vocab, merges=[("a", "b"), ("▁", "a")])
    tokenizer = TransformersBackend.from_model(tiny_model(), stock).load_tokenizer()
    assert transcribe(tokenizer, [vocab["ab"]], [4], stop=["b"]).token_ids == [vocab["a"]]


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["a", " a", "é", "語", "🦉"]))))
def test_runs_of_replacement_characters_are_kept(tokenizer, sentencepiece, runs):
    text = "a" + "".join("\ufffd" * length + after for length, after in runs)
    for each in (tokenizer, sentencepiece):
        transcript = transcribe(each, each.encode(text), each.encode("a"), max_tokens=99_999)
        assert transcript.text.lstrip() == text


class Bytes:
    """A tokenizer of byte strings, which counts the tokens that it decodes."""

    end_ids = frozenset()
    tokens = (b"a", b"\xef", b"\xbf", b"\xbd", b"\xbd\xef\xbf", b"\xef\xbf\xbd", b"\xf0\x9f")
    work = 0

    def decode(self, ids):
        self.work += len(ids)
        return b"".join(self.tokens[token] for token in ids).decode(errors="replace")


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 40))))
def test_broken_bytes_read_as_they_do_all_at_once(runs):
    ids = [*(token for token, count in runs for _ in range(count)), 0]
    assert transcribe(Bytes(), ids, [0], max_tokens=99_999).text == Bytes().decode(ids)


@pytest.mark.parametrize("unit", [[1], [2], [4], [5], [1, 2, 3], [6]])
def test_a_run_of_replacement_characters_takes_linear_work(unit):
    counting, ids = Bytes(), [*unit * 1000, 0]
    assert transcribe(counting, ids, [0], max_tokens=9999).text == Bytes().decode(ids)
    assert counting.work < 30 * len(ids)
