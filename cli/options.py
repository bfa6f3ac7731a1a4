"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ..llm_backends.transformers_backend import DEFAULT_MODEL


class Command(TyperCommand):
    """A command that reports a failure in one line."""

    def invoke(self, ctx: Any) -> Any:
        from .console import short_errors

        with short_errors():
            return super().invoke(ctx)


class ListsMethods(Command):
    """A command whose help lists the methods, which it imports only when help is shown."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from ..graphs.methods import METHODS

        self.epilog = (
            f"Methods: {', '.join(METHODS)}. Those that end in _paper are as published. Those that "
            "end in _gold have a verifier that knows the answers, and are only for eval."
        )
        super().format_help(ctx, formatter)


Encoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Such as cp1251. UTF-8, 16 and 32 and Windows-1252 are recognised."
    ),
]
Model = Annotated[
    str | None,
    typer.Option(
        help="A Hugging Face id, a folder, a GGUF file or an Ollama model. With --server, it "
        "names the tokenizer.",
        show_default=DEFAULT_MODEL,
    ),
]
Server = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="A vLLM, SGLang or llama.cpp server. Its key is read from BACKTRAIL_API_KEY.",
    ),
]
Device = Annotated[
    str | None, typer.Option(help="Such as cuda, mps or cpu; by default the fastest.")
]
Dtype = Annotated[
    str | None, typer.Option(help="float32, bfloat16, float16 or int8; by default by device.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Change a setting; may be repeated."),
]
Selector = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="From `backtrail fit`. It weighs paths and gives a probability."
    ),
]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also save a picture as a page.")]
Out = Annotated[
    Path, typer.Option(metavar="DIR", help="Results are kept here, and a run resumes from them.")
]
Limit = Annotated[int | None, typer.Option(help="Take only this many questions.")]
Shard = Annotated[
    str, typer.Option(metavar="I/N", help="Take every Nth question from the Ith, of 1 to N.")
]
Cache = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Keep decoded tokens here, so that methods share them. Time is then not measured.",
    ),
]
TaskSource = Annotated[
    str,
    typer.Argument(
        help="A CSV, TSV, JSON or JSON Lines file; a benchmark's own file or folder, such as "
        "BFCL's; gsm8k, multiarith, sports_understanding, squad, barqa or "
        "auto_categorization; or a Reasoning Gym task, such as sudoku."
    ),
]
Shuffle = Annotated[
    bool, typer.Option("--shuffle", help="Put the questions in a fixed random order first.")
]
Shots = Annotated[int, typer.Option(help="Examples in the prompt, from unscored rows.")]
Metric = Annotated[str | None, typer.Option(help="accuracy, match, exact_match, f1 or fields.")]
Column = Annotated[
    str | None, typer.Option(metavar="NAME", help="If it has none of the usual names.")
]
GymOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="NAME=VALUE", help="Of a Reasoning Gym task."),
]
ModelToTrain = Annotated[str, typer.Option(help="A Hugging Face id or a folder.")]
Adapter = Annotated[
    Path, typer.Option(metavar="DIR", help="The adapter's folder. Training resumes from it.")
]
Training = Annotated[
    list[str] | None,
    typer.Option("--train", metavar="NAME=VALUE", help="Change a setting of training."),
]
