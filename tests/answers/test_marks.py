import pytest

from backtrail.graphs import (
    GCoTSettings,
    RecRollSettings,
    create_baseline,
    create_gcot,
    create_recroll,
)
from backtrail.nodes.text.extraction import is_marked
from support.scripts import Recording, Vectors, says


@pytest.mark.parametrize(
    ("prompt", "reply", "answer"),
    [
        ("2 + 2?\nIt is 4.\n#### 4\n17 * 6?", "17 * 6 = 102\n#### 102", "102"),
        ("End with 'ANSWER: $LETTER'.", "It is zinc.\n**Answer:** B", "B) zinc"),
        ("Put the result in \\boxed{}.", "So $\\boxed{1,200}$.", "1200"),
        ("Put the result in \\boxed{}.", "\\boxed{\\frac{1}{2}}", "1/2"),
        ("End with #### N", "#### 18.00", "18"),
        ("Finis par « Réponse : N ».", "Réponse : 18", "18"),
        ("End with 'Answer = N'.", "Answer = 18", "18"),
        ("Use <result></result> tags.", "<result>\nOslo\n</result>", "Oslo"),
        ("A: 3 + 3 = 6. The answer is 6.\nQ: 5 + 5?", "5 + 5 = 10. The answer is $10.", "10"),
        ('Schließe mit "Die Lösung lautet [Zahl]".', "Die Lösung lautet 7.", "7"),
    ],
)
def test_a_mark_that_the_prompt_has(prompt, reply, answer):
    assert is_marked(reply, answer, prompt)
    assert not is_marked(reply, answer, "What is it?")


@pytest.mark.parametrize(
    ("prompt", "reply", "answer"),
    [
        ("Mia has 7 boxes of 6 pens. How many?", "Mia has 42 pens.", "42"),
        ("Solve this: what is 2 + 2?", "The result is: 4", "4"),
        ("Day 1: 3 km. Day 2: 4 km. In all?", "Step 1: 7", "7"),
        ("What is \\frac{2}{4}?", "It is \\frac{1}{2}.", "1/2"),
        ("What is 17 * 6 = ?", "17 * 6 = 102", "102"),
        ("**Note**: be brief. What is 2 + 2?", "It is **4**.", "4"),
        ("Answer this: a pen costs $2. And 3?", "They cost $6.", "6"),
        ("#### Rules\nWhat is 2 + 2?", "#### Working\n2 + 2 is 4", "4"),
    ],
)
def test_other_text_that_both_share_is_no_mark(prompt, reply, answer):
    assert not is_marked(reply, answer, prompt)


def reply_of(graph, text, **context):
    return graph.invoke({"messages": text}, context=context)["messages"][-1].text


def test_the_reply_keeps_a_mark_unless_another_form_is_named():
    script = {**says("A:", " Six", " by", " 17", "\n####", " 102"), **says("is:", " 102")}
    graph = create_baseline(Recording(script), "greedy", GCoTSettings(answer_format="short"))
    own = "Six by 17\n#### 102"
    assert (
        reply_of(graph, "17 * 6? End with #### N") == reply_of(graph, "17 * 6?", reply="own") == own
    )
    assert reply_of(graph, "17 * 6?") == reply_of(graph, "17 * 6? ####", reply="answer") == "102"


def test_an_agreeing_path_lends_its_mark_to_a_winner_without_one():
    script = {
        "A:": {" 102": 0.7, " ANSWER:": 0.3},
        **says("ANSWER:", " 102"),
        **says("is:", " 102"),
    }
    settings = GCoTSettings(answer_format="short", k=2)
    graph = create_gcot(Recording(script), settings, embeddings=Vectors())
    assert reply_of(graph, "17 * 6? Write ANSWER: N") == "ANSWER: 102"


def test_recrolls_own_text_leaves_out_our_words_for_a_summary():
    script = {**says("A:", " One"), **says("far:", " Notes"), **says("First,", " it", " is", " 7")}
    settings = RecRollSettings.paper(max_rounds=2, temperature=0, final_answer="last", reply="own")
    summarised = {"summary_template": "Ours: {summary} First,", "summary_prompt": " So far:"}
    result = create_recroll(Recording(script), settings).invoke(
        {"messages": "?"}, context=summarised
    )
    assert ("Ours:" in result["reasoning"], result["messages"][-1].text) == (True, "it is 7")
