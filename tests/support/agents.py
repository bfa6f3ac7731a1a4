"""A chat model that calls one tool and then writes a draft."""

from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage


class ToolCaller(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def calling(tool, **args):
    call = AIMessage("", tool_calls=[{"name": tool, "args": args, "id": "1"}])
    usage = {"input_tokens": 1000, "output_tokens": 1000, "total_tokens": 2000}
    return ToolCaller(responses=[call, AIMessage("draft", usage_metadata=usage)])
