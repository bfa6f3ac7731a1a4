import os
import re
import signal
import socket
import subprocess
import sys

import openai
import pytest
from typer.testing import CliRunner

from backtrail.adapters.endpoint import limits
from backtrail.cli.main import app
from backtrail.graphs.methods import METHODS
from support.endpoint import KEY, user


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "kk=3"], "Did you mean k?"),
        (["--api-key", ""], "must not be empty"),
        (["--model", "./nothing-here"], "nothing-here"),
    ],
)
def test_bad_flags_are_refused_before_serving(flags, cause):
    result = CliRunner().invoke(app, ["serve", "--port", "0", *flags])
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(app, ["serve", "--port", str(taken.getsockname()[1])])
    assert (result.exit_code, "Cannot listen" in result.stderr) == (2, True)


@pytest.mark.slow
def test_the_command_serves_until_ctrl_c(tiny_folder):
    command = [sys.executable, "-c", "from backtrail.cli.main import app; app()", "serve"]
    flags = ["--model", tiny_folder, "--port", "0", "--set", "max_new_tokens=3"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    env = {**os.environ, "BACKTRAIL_SERVE_KEY": KEY}
    with subprocess.Popen([*command, *flags], env=env, **pipes) as process:
        try:
            line = next(line for line in process.stdout if line.startswith("Serving"))
            [url] = re.findall(r"http://127\.0\.0\.1:\d+/v1", line)
            with openai.OpenAI(base_url=url, api_key=KEY, max_retries=0) as client:
                names = [model.id for model in client.models.list()]
                replies = [
                    client.chat.completions.create(
                        model=name, messages=user("Thanks!"), extra_body={"answer_format": "text"}
                    )
                    for name in ("gcot", "greedy")
                ]
                with pytest.raises(openai.AuthenticationError):
                    client.with_options(api_key="another").models.list()
                # Ctrl-C does not wait for a request that is running.
                running = {"model": "recroll", "messages": user("Who?"), "max_tokens": 40}
                with client.chat.completions.create(**running, stream=True) as chunks:
                    next(chunks)
                    process.send_signal(signal.SIGINT)
                    log = line + process.communicate()[0]
        finally:
            process.kill()
    assert names == [name for name in METHODS if not name.endswith("_gold")]
    assert [reply.model for reply in replies] == ["gcot", "greedy"]
    assert replies[0].usage.completion_tokens == 3
    assert process.returncode == 130
    assert KEY not in log
    assert "Traceback" not in log


@pytest.mark.slow
def test_sigterm_lets_a_request_finish_and_does_not_wait_for_ever_for_a_stalled_one(tiny_folder):
    assert limits.MAX_SHUTDOWN_SECONDS <= 25
    hurried = "from backtrail.adapters.endpoint import limits as l; l.MAX_SHUTDOWN_SECONDS = 4"
    code = f"{hurried}; l.MAX_STALL_SECONDS = 600; from backtrail.cli.main import app; app()"
    command = [sys.executable, "-c", code, "serve", "--model", tiny_folder, "--port", "0"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            [(url, port)] = re.findall(r"(http://127\.0\.0\.1:(\d+)/v1)", line)
            with (
                socket.create_connection(("127.0.0.1", int(port))) as stalled,
                openai.OpenAI(base_url=url, api_key=KEY, max_retries=0) as client,
            ):
                stalled.sendall(
                    b"POST /v1/chat/completions HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n"
                    b"Content-Type: application/json\r\n\r\n"
                )
                running = {"model": "greedy", "messages": user("Who?"), "max_tokens": 40}
                with client.chat.completions.create(**running, stream=True) as chunks:
                    next(chunks)
                    process.terminate()
                    *_, last = chunks
                assert last.choices[0].finish_reason
                assert process.wait(60) == 128 + signal.SIGTERM
        finally:
            process.kill()
