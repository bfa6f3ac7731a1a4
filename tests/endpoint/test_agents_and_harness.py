"""Real clients do real work on Granite, given only the base URL."""

import gc
import json
import re

import pytest
from openai import AsyncOpenAI

from backtrail.graphs import create_baseline, create_gcot
from support.endpoint import KEY, serving
from support.tools import GRANITE, granite

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

SUMS = [
    ("Ann has 3 bags of 4 pears. How many pears has she?", "3 * 4 = 12\n#### 12"),
    ("A bus has 40 seats and 15 are taken. How many are free?", "40 - 15 = 25\n#### 25"),
    ("Tom buys 6 pens at $2 each. What does he pay?", "6 * 2 = 12\n#### 12"),
    ("Eva has 9 cards and gets 8 more. How many has she?", "9 + 8 = 17\n#### 17"),
    ("20 nuts are shared by 4 children. How many does each get?", "20 / 4 = 5\n#### 5"),
]


@pytest.fixture(scope="module")
def graphs():
    return {"gcot": create_gcot(granite()), "greedy": create_baseline(granite(), "greedy")}


@pytest.fixture
def url(graphs, monkeypatch):
    with serving(graphs) as client:
        monkeypatch.setenv("OPENAI_BASE_URL", str(client.base_url))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        yield str(client.base_url)


@pytest.fixture
async def client(url):
    """The SDKs' own clients are never closed, which a later test would be warned of."""
    async with AsyncOpenAI() as client:
        yield client
    gc.collect()


@pytest.fixture
def asked():
    return []


@pytest.fixture
def weather(asked):
    def weather(city: str) -> str:
        """Get today's weather in a city."""
        asked.append(city)
        return "Rain, 9 degrees"

    return weather


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_the_agents_sdk(client, weather, asked, is_streamed):
    from agents import Agent, Runner, function_tool, set_default_openai_client, set_tracing_disabled

    set_default_openai_client(client, use_for_tracing=False)
    set_tracing_disabled(True)
    agent = Agent(name="Forecaster", model="gcot", tools=[function_tool(weather)])
    if is_streamed:
        result = Runner.run_streamed(agent, "What is the weather in Oslo?")
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, "What is the weather in Oslo?")
    assert (asked, "9" in result.final_output) == (["Oslo"], True)


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_pydantic_ai(client, weather, asked, is_streamed):
    from pydantic_ai import Agent
    from pydantic_ai.models import infer_model
    from pydantic_ai.providers.openai import OpenAIProvider

    model = infer_model("openai:gcot", lambda _: OpenAIProvider(openai_client=client))
    agent = Agent(model, tools=[weather])
    if is_streamed:
        async with agent.run_stream("What is the weather in Oslo?") as run:
            output = await run.get_output()
    else:
        output = (await agent.run("What is the weather in Oslo?")).output
    assert (asked, "9" in output) == (["Oslo"], True)


def harness(tmp_path, model, arguments, task, **options):
    from lm_eval import simple_evaluate
    from lm_eval.tasks import TaskManager

    path = tmp_path / "sums.jsonl"
    path.write_text("\n".join(json.dumps({"q": q, "a": a}) for q, a in SUMS[2:]))
    files = {"data_files": {"test": str(path)}, "cache_dir": str(tmp_path)}
    task |= {"task": "sums", "dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    manager = TaskManager(include_defaults=False)
    found = simple_evaluate(model, arguments, [task], task_manager=manager, **options)
    return found["samples"]["sums"]


@pytest.mark.parametrize("route", ["chat/completions", "completions"])
def test_lm_evals_strict_match_scores_the_models_own_text(url, graphs, tmp_path, route):
    strict, shots = r"#### (\-?[0-9\.\,]+)", "".join(f"Q: {q}\nA: {a}\n\n" for q, a in SUMS[:2])
    is_chat = route != "completions"
    rule = "Show the sum, and end with a line like #### 7.\n\n"
    task = {
        "doc_to_text": rule + shots + "Q: {{q}}\nA:",
        "doc_to_target": "{{a.split('#### ')[-1]}}",
        "output_type": "generate_until",
        "generation_kwargs": {"until": ["Q:"], "do_sample": False, "max_gen_toks": 80},
        "filter_list": [
            {
                "name": "strict-match",
                "filter": [
                    {"function": "regex", "regex_pattern": strict},
                    {"function": "take_first"},
                ],
            }
        ],
        "metric_list": [{"metric": "exact_match"}],
    }
    arguments = {"model": "greedy", "base_url": url + route, "tokenizer_backend": None}
    model = "local-chat-completions" if is_chat else "local-completions"
    samples = harness(tmp_path, model, arguments, task, apply_chat_template=is_chat)
    expected = []
    for question, worked in SUMS[2:]:
        prompt = {"messages" if is_chat else "prompt": f"{rule}{shots}Q: {question}\nA:"}
        context = {"answer_format": "text", "stop": "Q:", "max_new_tokens": 80}
        own = graphs["greedy"].invoke(prompt, context=context)["answer"]
        expected.append(re.findall(strict, own)[:1] == worked.split()[-1:])
    assert any(expected)
    assert [sample["exact_match"] for sample in samples] == expected


def test_lm_eval_ranks_choices_by_their_likelihood(url, tmp_path):
    task = {
        "doc_to_text": "{{a.split('=')[0]}}=",
        "doc_to_choice": "{{[a.split()[-1], '908']}}",
        "doc_to_target": 0,
        "output_type": "multiple_choice",
        "metric_list": [{"metric": "acc"}],
    }
    arguments = {"model": "gcot", "base_url": url + "completions", "tokenizer": GRANITE}
    samples = harness(tmp_path, "local-completions", arguments | {"batch_size": 4}, task)
    assert [sample["acc"] for sample in samples] == [1, 1, 1]
