import pytest

from backtrail.graphs import GCoTSettings, RecRollSettings, create_gcot, create_recroll
from backtrail.llm_backends import TransformersBackend
from support.models import TEMPLATE, tiny_model, tiny_tokenizer
from support.scripts import ASKED, RETRY_SETTINGS, SUM_UP, Recording, Vectors, says

OPENS = TEMPLATE + "{{ '<think>\n' }}"
LEAVES = TEMPLATE + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
SHORT = {"max_new_tokens": 4, "max_answer_tokens": 2, "answer_format": "short"}


def record_contexts(template):
    backend = TransformersBackend.from_model(tiny_model("qwen3"), tiny_tokenizer(template))
    contexts, stream = [], backend.stream

    def recording(request):
        contexts.append(backend.load_tokenizer().decode(request.context).split("assistant\n")[1])
        return stream(request)

    backend.stream = recording
    return backend, contexts


@pytest.mark.parametrize(
    ("template", "template_args", "start"),
    [
        (OPENS, {}, "<think>\n"),
        (LEAVES, {}, "<think>\n"),
        (LEAVES, {"enable_thinking": False}, "<think>\n\n</think>\n\n"),
        (TEMPLATE, {}, ""),
    ],
    ids=["opens", "leaves", "turned off", "none"],
)
def test_where_the_work_starts(template, template_args, start):
    backend, contexts = record_contexts(template)
    question, shared = {"question": "Why <think>"}, {**SHORT, "template_args": template_args}
    settings = RecRollSettings(**shared, **RETRY_SETTINGS, max_rounds=2)
    create_recroll(backend, settings, feedback=lambda attempt: "my notes").invoke(question)
    assert f"{start}[my notes]" in contexts
    assert contexts[-1].count("<think>") == contexts[-1].count("</think>")

    contexts.clear()
    create_gcot(backend, GCoTSettings(**shared, k=2), embeddings=Vectors()).invoke(question)
    assert contexts[0] == start
    assert all(context.startswith(start) for context in contexts)


def run(script, **options):
    backend = Recording({**says("A:", "<think>", "\n"), **script})
    settings = RecRollSettings(**RETRY_SETTINGS, max_rounds=2, max_new_tokens=5)
    result = create_recroll(backend, settings, **options).invoke({"question": "Why?"})
    return result["rounds"], [context.removeprefix("Q: Why?\nA:") for context in backend.contexts]


def test_a_round_that_runs_out_while_thinking_still_has_a_summary_and_an_answer():
    closed = "\n</think>\n\n"
    script = {
        ">\n": "hm",
        "hm": "hm",
        closed + ASKED: " 4",
        **says(closed + SUM_UP, "So", "<think>"),
    }
    (first, _), contexts = run(script)
    assert (first["finish_reason"], first["answer"], first["summary"]) == ("length", "4", "So")
    assert "<think>\n[So]" in contexts


def test_a_rollback_never_keeps_the_end_of_the_block():
    script = says("<think>\n", "a\n\n", "b</think>\n\n", "c\n\n", "d")
    (first, _), contexts = run(
        script, traceback=lambda a: len(a.segments), feedback=lambda a: "x</think>y"
    )
    assert first["rollback_to"] == 1
    assert "<think>\na\n\n[xy]" in contexts


def test_no_think_in_the_system_prompt_turns_it_off():
    switch = (
        "{% if '/no_think' in messages[0].content %}{% set enable_thinking = false %}{% endif %}"
    )
    template = switch + LEAVES.replace("m.content", "m.content.replace('/no_think', '')")
    backend, contexts = record_contexts(template)
    settings = GCoTSettings(**SHORT, k=1, system_prompt="Be brief. /no_think")
    create_gcot(backend, settings).invoke({"question": "Why?"})
    assert contexts[0] == "<think>\n\n</think>\n\n"
