"""Tools, a scripted model that calls them, and chat templates in each format for calls."""

from functools import cache

from backtrail.llm_backends import TransformersBackend
from backtrail.llm_backends.templates.chat_format import ChatFormat
from backtrail.llm_backends.templates.tool_formats import find_tool_format
from support.models import tiny_tokenizer
from support.scripts import Recording

GRANITE = "ibm-granite/granite-4.0-350m"


@cache
def granite():
    return TransformersBackend(GRANITE, device="cpu", cache_bytes=2**28)


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


SKY = tool("sky", city={"enum": ["Oslo", "Rome", "Köln"]})
OPENING = '\n{"name": "sky", "arguments": {"city": "'
CLOSING = '"}}\n</tool_call>'


def _template(calls):
    return (
        "<s>{% if tools %}{{ tools | tojson }}{% endif %}"
        "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}"
        "{% if m.tool_calls %}" + calls + "{% endif %}</s>{% endfor %}<turn>assistant\n"
    )


TEMPLATES = {
    "hermes": _template(
        "{% for c in m.tool_calls %}<tool_call>\n{{ c.function | tojson }}{{ '\n' }}</tool_call>"
        "{{ '' if loop.last else '\n' }}{% endfor %}"
    ),
    "llama": _template(
        '{"name": "{{ m.tool_calls[0].function.name }}", '
        '"parameters": {{ m.tool_calls[0].function.arguments | tojson }}}'
    ),
    "mistral": _template(
        "{% for c in m.tool_calls if c.id | length != 9 %}{{ raise_exception('id') }}{% endfor %}"
        "[TOOL_CALLS]{{ m.tool_calls | map(attribute='function') | list | tojson }}"
    ),
    "newer mistral": _template(
        "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[ARGS]"
        "{{ c.function.arguments | tojson }}{% endfor %}"
    ),
    "described only": '<tool_call>\n{"name": ...}</tool_call>' + _template(""),
}


def calling_model(script):
    """A scripted model with the Hermes format. Its prompt is each turn's text, and then "A:"."""
    backend, stock = Recording(script), tiny_tokenizer(TEMPLATES["hermes"])
    tokenizer = backend.load_tokenizer()
    found = find_tool_format(lambda *a, **k: stock.apply_chat_template(*a, **k, tokenize=False))
    tokenizer.chat_format = ChatFormat(tool_calls=found)
    tokenizer.encode_chat = lambda turns, **_: tokenizer.encode(
        "".join(f"{turn['content']}\n" for turn in turns) + "A:"
    )
    return backend
