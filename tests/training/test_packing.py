"""Rows that begin alike share a sequence, and lose nothing by it."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from backtrail.training.rows import IGNORED, PackedRows, Row, pack

END, _ = 9, IGNORED


def test_a_text_its_answer_and_its_check_are_one_sequence_and_its_summary_another():
    text, summary = Row([1], [2, END]), Row([1, 2, 3], [4, END])
    answer, check = Row([1, 2, 5], [6, END]), Row([1, 2, 5, 6, 7], [8])
    assert pack([text, answer, check, summary]) == [
        PackedRows([1, 2, 5, 6, 7, 8], [_, _, _, 6, END, 8], rows=2),
        PackedRows([1, 2, 3, 4, END], [_, 2, END, 4, END], rows=2),
    ]


IDS = st.lists(st.integers(0, 1), min_size=1, max_size=3)


@given(st.lists(st.builds(Row, IDS, IDS), max_size=12))
def test_each_token_is_predicted_as_often_and_from_the_same_context(rows):
    apart = Counter(
        (*row.context, *row.token_ids[: place + 1])
        for row in rows
        for place in range(len(row.token_ids))
    )
    sequences = pack(rows)
    together = Counter(
        (*one.input_ids[:place], label)
        for one in sequences
        for place, label in enumerate(one.labels)
        if label != IGNORED
    )
    assert together == apart
    assert sum(one.rows for one in sequences) == len(rows)
    assert all(len(one.labels) == len(one.input_ids) for one in sequences)
