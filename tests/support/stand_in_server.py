"""A stand-in for vLLM or SGLang on loopback, with a local backend behind it."""

import json
import math
import threading
import time
from contextlib import closing, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from backtrail.llm_backends import Request

MOST_ALLOWED_TOKEN_IDS = 1024


class StandIn(ThreadingHTTPServer):
    """Each of `faults` spoils one completion: an HTTP status, "hang", or "drop" after 2 tokens.

    It refuses what vLLM 0.36 and SGLang 1.0 refuse, and dies of what vLLM's engine dies of.
    """

    request_queue_size = 256

    def __init__(self, backend, owner):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.backend, self.owner = backend, owner
        self.names = ["tiny"]
        self.card, self.cards = {}, {}
        self.end_ids, self.has_routes = set(), True
        self.faults, self.bodies = [], []
        self.max_logprobs = self.most_returned = 1000
        self.gives_logprobs, self.tempers, self.is_incremental = True, False, False
        self.echo = "works"  # or as behind a gateway: "refused" or "ignored"
        self.cache_tokens, self.is_dead = None, False
        self.open_streams = 0
        self.on_request = lambda: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def longest_text(self):
        window = self.card.get("max_model_len") or 1500
        return min(window, self.cache_tokens or window)

    @property
    def longest_prompt(self):
        return self.longest_text - (6 if self.owner == "sglang" else 1)

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path == "/server_info":
            if not self.server.cache_tokens:  # as behind a gateway
                return self._send(404, "Not Found")
            return self._send(200, {"max_req_input_len": self.server.longest_prompt})
        shared = {"owned_by": self.server.owner, "max_model_len": 1500, **self.server.card}
        cards = [{"id": n, **shared, **self.server.cards.get(n, {})} for n in self.server.names]
        return self._send(200, {"data": cards or None})

    def do_POST(self):
        server, is_vllm = self.server, self.server.owner != "sglang"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if server.owner == "organization_owner":  # LM Studio
            return self._send(200, {"error": f"Unexpected endpoint or method. (POST {self.path})"})
        if not server.has_routes:
            return self._send(404, "Not Found")
        if self.path == "/detokenize":
            text = server.backend.load_tokenizer().decode(body["tokens"])
            return self._send(200, {"prompt" if is_vllm else "text": text})
        assert self.path == ("/v1/completions" if is_vllm else "/generate")
        server.bodies.append(body)
        server.on_request()
        fault = server.faults.pop(0) if server.faults else None
        if fault == "hang":
            return time.sleep(10)
        if isinstance(fault, int):
            return self._send(fault, {"error": {"message": f"No: {self.headers['Authorization']}"}})
        if said := self._refusal(body, is_vllm):
            return self._send(400, {"error": {"message": said}})
        server.is_dead |= len(body.get("allowed_token_ids", ())) > MOST_ALLOWED_TOKEN_IDS
        if server.is_dead:
            return self._send(500, {"error": {"message": "EngineCore encountered an issue."}})
        if not body["stream"]:
            return self._echo(body, is_vllm)
        return self._stream(self._vllm(body) if is_vllm else self._sglang(body), fault)

    def _refusal(self, body, is_vllm):
        server, size = self.server, self.server.backend.load_tokenizer().vocab_size
        options = body if is_vllm else body["sampling_params"]
        prompt, count = (
            (body["prompt"], body["logprobs"])
            if is_vllm
            else (body["input_ids"], body["top_logprobs_num"])
        )
        limit = options["max_tokens" if is_vllm else "max_new_tokens"]
        among = options.get("allowed_token_ids", [0])
        faults = {
            f"{count}, which is greater than max allowed": is_vllm and count > server.max_logprobs,
            f"top_logprobs must be an integer in [0, {size}]": count > size,
            "allowed_token_ids is not None and empty!": not among,
            "A token id is out of vocabulary.": not all(0 <= id < size for id in prompt + among),
            "The seed is too large.": options["seed" if is_vllm else "sampling_seed"] >= 2**63,
            "temperature must be in [0, 2]": is_vllm and options["temperature"] > 2,
            "The input is too long.": len(prompt) > server.longest_prompt,
            "Requested token count exceeds": len(prompt) + limit > server.longest_text,
        }
        return next((said for said, is_so in faults.items() if is_so), None)

    def _echo(self, body, is_vllm):
        """Answers in one piece, with the prompt's logprobs. The first token listed has none."""
        if self.server.echo == "refused":
            return self._send(400, {"error": {"message": "Only no echo is supported"}})
        [reply] = self._vllm(body) if is_vllm else self._sglang(body)
        if self.server.echo == "ignored":
            return self._send(200, reply)
        prompt = body["prompt" if is_vllm else "input_ids"]
        start = 0 if is_vllm and body["echo"] else body["logprob_start_len"]
        ranks = range(1, body["logprobs" if is_vllm else "top_logprobs_num"] + 1)
        tokens = self.server.backend.score(prompt[: start + 1], prompt[start + 1 :], ranks=ranks)
        steps = [[(math.log(t.prob), t.id) for t in (one, *one.alternatives)] for one in tokens]
        if is_vllm:
            columns = reply["choices"][0]["logprobs"]
            columns["tokens"][:0] = [f"token_id:{token}" for token in prompt]
            columns["token_logprobs"][:0] = [None, *(step[0][0] for step in steps)]
            tops = ({f"token_id:{token}": logprob for logprob, token in step} for step in steps)
            columns["top_logprobs"][:0] = [None, *tops]
        else:
            reply["meta_info"] |= {
                "input_token_logprobs": [(None, prompt[start]), *(step[0] for step in steps)],
                "input_top_logprobs": [None, *(step[1:] for step in steps)],
            }
        return self._send(200, reply)

    def _steps(self, context, count, options, limit, seed):
        """Each step's chosen token and then its likeliest, as (logprob, id)."""
        temperature, ranks = (
            options["temperature"],
            range(1, min(count, self.server.most_returned) + 1),
        )
        request = Request(
            context, max_new_tokens=limit, temperature=temperature, seed=seed, ranks=ranks
        )
        shift = temperature - 1 if self.server.tempers and temperature > 1 else 0
        if among := set(options.get("allowed_token_ids", ())):
            every_rank = range(1, self.server.backend.load_tokenizer().vocab_size + 1)
            [step] = self.server.backend.stream(replace(request, ranks=every_rank))
            chosen = next(token for token in step.alternatives if token.id in among)
            yield [(math.log(t.prob), t.id) for t in (chosen, *step.alternatives[:count])]
            return
        for token in self.server.backend.stream(request):
            yield [(math.log(t.prob) - shift, t.id) for t in (token, *token.alternatives)]
            if token.id in self.server.end_ids:
                return

    def _vllm(self, body):
        assert body["return_tokens_as_token_ids"]
        assert body["presence_penalty"] == body["frequency_penalty"] == 0
        for step in self._steps(
            body["prompt"], body["logprobs"], body, body["max_tokens"], body["seed"]
        ):
            logprobs = {
                "tokens": [f"token_id:{step[0][1]}"],
                "token_logprobs": [step[0][0]],
                "top_logprobs": [{f"token_id:{token}": logprob for logprob, token in step}],
            }
            choice = {"text": "\u2028", "logprobs": self.server.gives_logprobs and logprobs}
            if step[0][1] in self.server.end_ids:
                choice |= {"finish_reason": "stop", "stop_reason": step[0][1]}
            yield {"choices": [choice]}

    def _sglang(self, body):
        options, steps = body["sampling_params"], []
        limits = options["max_new_tokens"], options["sampling_seed"]
        for step in self._steps(body["input_ids"], body["top_logprobs_num"], options, *limits):
            steps.append([[*pair, None] for pair in step])
            sent = steps[-1:] if self.server.is_incremental else steps
            logprobs = {
                "output_token_logprobs": [step[0] for step in sent],
                "output_top_logprobs": [step[1:] for step in sent],
            }
            meta = logprobs if self.server.gives_logprobs else {}
            if step[0][1] in self.server.end_ids:
                meta["finish_reason"] = {"type": "stop", "matched": step[0][1]}
            yield {"text": "", "meta_info": {"completion_tokens": len(steps), **meta}}

    def _stream(self, events, fault):
        self.server.open_streams += 1
        with suppress(OSError):
            self._write_events(events, fault)
        self.server.open_streams -= 1

    def _write_events(self, events, fault):
        self._start(200, "Transfer-Encoding", "chunked")
        with closing(events):
            for count, event in enumerate(events):
                if fault == "drop" and count == 2:
                    return
                self._chunk(f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode())
        self._chunk(b"data: [DONE]\n\n")
        self._chunk(b"")

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _send(self, status, value):
        data = json.dumps(value).encode()
        self._start(status, "Content-Length", len(data))
        self.wfile.write(data)

    def _start(self, status, *header):
        self.send_response(status)
        self.send_header(*header)
        self.send_header("Connection", "close")
        self.end_headers()
