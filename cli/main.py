"""The commands and their flags. Heavy imports wait until a command runs, so help is instant."""

from typing import Annotated

import typer

from ..llm_backends.transformers_backend import DEFAULT_MODEL

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _backtrail() -> None:
    """Make a local language model reason better by changing how it is decoded."""


@app.command()
def ask(
    question: Annotated[
        str | None, typer.Argument(help="Read from standard input if it is left out or is '-'.")
    ] = None,
    method: Annotated[
        str,
        typer.Option(
            help="gcot, recroll, recroll_gcot, or a baseline: greedy, temperature, top_k, "
            "beam, self_consistency, cot_decoding, native_cot."
        ),
    ] = "gcot",
    model: Annotated[
        str | None,
        typer.Option(
            help="A Hugging Face id or a folder. With --server, it names the tokenizer.",
            show_default=DEFAULT_MODEL,
        ),
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="A vLLM, SGLang or llama.cpp server. Its key is read from BACKTRAIL_API_KEY.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change a setting; may be repeated."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    device: Annotated[
        str | None, typer.Option(help="Such as cuda, mps or cpu; by default the fastest.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(help="float32, bfloat16 or float16; by default by device.")
    ] = None,
) -> None:
    """Answer one question."""
    from ..llm_backends.choice import choose_backend
    from .answering import answer
    from .errors import short_errors
    from .methods import create_graph
    from .question import read_question

    with short_errors():
        backend = choose_backend(model, server, device, dtype)
        graph = create_graph(method, backend, assignments or [])
        answer(
            graph, read_question(question), model=server or model or DEFAULT_MODEL, as_json=as_json
        )
