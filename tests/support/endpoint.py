"""The endpoint on a real uvicorn, and scripted models to serve."""

import socket
import threading
from contextlib import contextmanager

import openai
import uvicorn

from backtrail.adapters.endpoint.app import create_app
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot, create_recroll
from backtrail.llm_backends.templates.calls import HERMES
from backtrail.llm_backends.templates.chat_format import ChatFormat
from support.scripts import VALLEY, Recording, Vectors, says

KEY = "a-key-for-tests"
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}


def user(text):
    return [{"role": "user", "content": text}]


def graphs_on(backend):
    return {
        "gcot": create_gcot(backend, embeddings=Vectors()),
        "gcot_paper": create_gcot(backend, GCoTSettings.paper(k=2), embeddings=Vectors()),
        "greedy": create_baseline(backend, "greedy"),
        "recroll": create_recroll(backend),
    }


def assistant():
    """A scripted model that answers "Who?", chats, calls a tool and writes JSON."""
    call = ["<tool_call>", '\n{"name": "weather", "arguments": ', '{"city": "', "Oslo", '"}', "}\n"]
    backend = Recording(
        {
            **{key.replace("A:", "Who?\nA:"): tokens for key, tokens in VALLEY.items()},
            **says("Thanks!\nA:", " You", " are", " ", "welcome", ".", "\n"),
            **says("Is it cold in Oslo?\nA:", *call, "</tool_call>"),
            **says("tool weather: -3\nA:", "It", " is", " -3."),
            "Maybe, No\nA:": {"No": 0.7, "Maybe": 0.3},
            **says("}\nA:", '{"city": "', "Rome", '"}'),
        }
    )
    tokenizer = backend.load_tokenizer()

    def encode_chat(turns, **template_args):
        lines = (f"{t['role']} {t.get('name', '')}: {t['content']}\n" for t in turns)
        return tokenizer.encode("".join(lines) + "A:")

    tokenizer.encode_chat, tokenizer.chat_format = encode_chat, ChatFormat(tool_calls=HERMES)
    return backend


@contextmanager
def serving(graphs, api_key=KEY):
    """Yields the official client, pointed at a server on loopback."""
    config = uvicorn.Config(create_app(graphs, api_key=api_key), log_config=None, lifespan="off")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with openai.OpenAI(base_url=url, api_key=KEY, max_retries=0, timeout=120) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(60)
