"""The commands and their flags. Heavy imports wait until a command runs, so help is instant."""

import atexit
import gc
from pathlib import Path
from typing import Annotated

import typer

from ..llm_backends.common.factory import choose_backend
from ..llm_backends.transformers_backend import DEFAULT_MODEL
from . import options

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def _backtrail() -> None:
    """Make a local language model reason better by changing how it is decoded."""


@app.command(cls=options.ListsMethods)
def ask(
    *,
    question: Annotated[
        str | None, typer.Argument(help="Read from standard input if it is left out or is '-'.")
    ] = None,
    method: Annotated[str, typer.Option(help="One of the methods below.")] = "gcot",
    model: options.Model = None,
    server: options.Server = None,
    assignments: options.Assignments = None,
    selector: options.Selector = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    html: options.Html = None,
    encoding: options.Encoding = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Answer one question."""
    from .ask import answer, read_question
    from .methods import create_graph
    from .writable import STANDARD_INPUT, check_writable, files_of_model

    check_writable(html, inputs=[selector, STANDARD_INPUT, *files_of_model(model)])
    backend = choose_backend(model, server, device, dtype)
    graph = create_graph(method, backend, assignments or [], selector)
    name = server or model or DEFAULT_MODEL
    answer(graph, read_question(question, encoding), model=name, as_json=as_json, html=html)


@app.command(cls=options.ListsMethods)
def serve(
    *,
    model: options.Model = None,
    server: options.Server = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    api_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", envvar="BACKTRAIL_SERVE_KEY", help="Clients must send it."),
    ] = None,
    assignments: options.Assignments = None,
    selector: options.Selector = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Serve an OpenAI-compatible endpoint, where a request's model names the method."""
    from .serve import serve_methods

    backend = choose_backend(model, server, device, dtype)
    serve_methods(backend, assignments or [], selector, host=host, port=port, api_key=api_key)


@app.command("eval", cls=options.ListsMethods)
def evaluate(
    *,
    task: options.TaskSource,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method",
            help="One of the methods below. Settings may follow, as in 'gcot k=5'. May be "
            "repeated; the first is the baseline.",
            show_default="greedy, gcot",
        ),
    ] = None,
    out: options.Out,
    limit: options.Limit = None,
    shuffle: options.Shuffle = False,
    shots: options.Shots = 0,
    metric: options.Metric = None,
    question_column: options.Column = None,
    answer_column: options.Column = None,
    context_column: options.Column = None,
    encoding: options.Encoding = None,
    gym_options: options.GymOptions = None,
    model: options.Model = None,
    server: options.Server = None,
    assignments: options.Assignments = None,
    selector: options.Selector = None,
    shard: options.Shard = "1/1",
    cache: options.Cache = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Compare methods on a task, or on a file of questions and answers."""
    from ..experiments import load_task
    from .evaluate import compare, parse_shard, with_cache
    from .methods import create_graphs, parse_assignments
    from .writable import check_apart, check_run_folder

    part = parse_shard(shard)
    check_run_folder(out, inputs=[Path(task), selector])
    check_apart(cache, inputs=[Path(task), selector])
    loaded = load_task(
        task,
        limit=limit,
        shuffle=shuffle,
        shots=shots,
        metric=metric,
        question_column=question_column,
        answer_column=answer_column,
        context_column=context_column,
        encoding=encoding,
        options=parse_assignments(gym_options or [], "--option"),
    )
    backend = with_cache(choose_backend(model, server, device, dtype), cache)
    graphs = create_graphs(
        methods or ["greedy", "gcot"], backend, assignments or [], loaded, selector
    )
    raise typer.Exit(compare(graphs, loaded, out, part))


@app.command(cls=options.Command)
def report(
    *,
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs, or their shards.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="METHOD", help="By default the first.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="Score by accuracy, match, exact_match, f1 or bleu.")
    ] = None,
    rescore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="'METHOD NAME=VALUE...'",
            help="Add a method's stored paths under another vote, as in 'gcot tau=0.9'.",
        ),
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save a row for each method and question.")
    ] = None,
    html: options.Html = None,
) -> None:
    """Print the tables of finished or unfinished runs. It loads no language model."""
    from .report import report_on

    report_on(folders, rescore or [], baseline=baseline, metric=metric, csv=csv, html=html)


@app.command(cls=options.Command)
def fit(
    *,
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs of `backtrail eval` on one model.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to save the selector.")],
    method: Annotated[
        str | None, typer.Option(help="The method of the runs to learn from.", show_default="gcot")
    ] = None,
    precision: Annotated[
        float,
        typer.Option(min=0, max=1, help="Find the min_probability at which this share is right."),
    ] = 0.9,
) -> None:
    """Learn from stored runs which paths to trust. It loads no language model."""
    from .fit import fit_on

    fit_on(folders, method, out=out, precision=precision)


@app.command(cls=options.Command)
def train(
    *,
    task: options.TaskSource,
    model: options.ModelToTrain = DEFAULT_MODEL,
    out: options.Adapter,
    demonstrations: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="JSON or JSON Lines, for the cold start.",
            show_default="the model's own right runs",
        ),
    ] = None,
    steps: Annotated[
        int, typer.Option(min=0, help="Of reinforcement learning, which is experimental.")
    ] = 100,
    held_out: Annotated[
        int | None,
        typer.Option(min=0, help="Questions to score on.", show_default="a tenth, up to 100"),
    ] = None,
    assignments: options.Assignments = None,
    training: options.Training = None,
    limit: options.Limit = None,
    shots: options.Shots = 0,
    metric: options.Metric = None,
    question_column: options.Column = None,
    answer_column: options.Column = None,
    context_column: options.Column = None,
    encoding: options.Encoding = None,
    gym_options: options.GymOptions = None,
) -> None:
    """Fine-tune a LoRA adapter for RecRoll, on a task or a file of questions and answers."""
    from ..experiments import load_task
    from .methods import parse_assignments
    from .train import train_on

    loaded = load_task(
        task,
        limit=limit,
        shots=shots,
        metric=metric,
        question_column=question_column,
        answer_column=answer_column,
        context_column=context_column,
        encoding=encoding,
        options=parse_assignments(gym_options or [], "--option"),
    )
    train_on(
        model,
        loaded,
        assignments or [],
        training or [],
        out=out,
        demonstrations=demonstrations,
        steps=steps,
        held_out=held_out,
    )


@app.command(cls=options.Command)
def distil(
    *,
    questions: Annotated[
        str, typer.Argument(help="A task or file as for eval, or a text file. It needs no answers.")
    ],
    model: options.ModelToTrain = DEFAULT_MODEL,
    out: options.Adapter,
    held_out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|N",
            help="Questions with answers to score on, or how many of them to set aside.",
            show_default="a tenth, up to 100",
        ),
    ] = None,
    min_confidence: Annotated[
        float,
        typer.Option(min=0, max=1, help="Learn only answers that the search is this sure of."),
    ] = 0.6,
    search_dtype: options.Dtype = None,
    selector: options.Selector = None,
    assignments: options.Assignments = None,
    training: options.Training = None,
    limit: options.Limit = None,
    metric: options.Metric = None,
    question_column: options.Column = None,
    answer_column: options.Column = None,
    context_column: options.Column = None,
    encoding: options.Encoding = None,
) -> None:
    """Fine-tune a LoRA adapter on GCoT's sure answers, so that greedy decoding gives them."""
    from .train import distil_on, read_to_distil

    columns = {"answer": answer_column, "question": question_column, "context": context_column}
    task, scored = read_to_distil(questions, held_out, columns, limit, metric, encoding)
    distil_on(
        model,
        task,
        assignments or [],
        training or [],
        out=out,
        selector=selector,
        min_confidence=min_confidence,
        search_dtype=search_dtype,
        held_out=scored,
    )


@app.command(cls=options.Command)
def reproduce(
    *,
    paper: Annotated[
        str, typer.Argument(help="gcot, for its Tables 3 and 4, or recroll, for its Table 1.")
    ],
    out: options.Out,
    model: Annotated[
        str | None,
        typer.Option(help="In place of the paper's models. With --server, it names the tokenizer."),
    ] = None,
    server: options.Server = None,
    tasks: Annotated[
        list[str] | None,
        typer.Option(
            "--task",
            help="Only this task; may be repeated. A file or a generated task's options may "
            "follow, as in 'squad file=dev.json' or 'sudoku max_empty=40'.",
        ),
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", help="As for eval, in place of the table's methods."),
    ] = None,
    limit: options.Limit = None,
    shuffle: options.Shuffle = False,
    assignments: options.Assignments = None,
    shard: options.Shard = "1/1",
    cache: options.Cache = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> None:
    """Rerun a paper's main table, with its models, tasks, baselines and settings."""
    from ..experiments import load_task
    from .evaluate import compare, parse_shard, with_cache
    from .methods import create_graphs
    from .papers import folder_name, plan
    from .writable import check_apart

    has_failed = False
    part, runs = parse_shard(shard), plan(paper, tasks or [], model, is_served=bool(server))
    check_apart(cache, inputs=[Path(one.source) for _, columns in runs for one in columns])
    for name, columns in runs:
        backend = with_cache(choose_backend(name, server, device, dtype), cache)
        for column in columns:
            table, folder = column.table, out / folder_name(name) / column.name
            loaded = load_task(
                column.source,
                limit=limit,
                shuffle=shuffle,
                shots=table.shots,
                options=column.options,
            )
            settings = [*table.settings, *(assignments or [])]
            graphs = create_graphs(methods or table.methods, backend, settings, loaded)
            has_failed |= compare(graphs, loaded, folder, part, heading=name)
    raise typer.Exit(has_failed)


def run() -> None:
    """Runs the command in a process of its own, whose garbage collector it may tune."""
    # torch and transformers make a million lasting objects, which each full collection visits.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app()
