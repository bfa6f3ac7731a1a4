"""A chat model that plays a list of replies, and a bank whose tools keep a ledger."""

from itertools import count

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from backtrail.adapters import RollbackMiddleware

_ids = count()
USAGE = {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11}


class Playing(BaseChatModel):
    """A reply is a text, or a list of calls such as "pay ada". The last one is repeated."""

    replies: list
    asked: list = []  # noqa: RUF012 (Pydantic copies it)

    @property
    def _llm_type(self):
        return "playing"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        reply = self.replies[min(len(self.asked), len(self.replies) - 1)]
        self.asked.append(told(messages))
        if isinstance(reply, Exception):
            raise reply
        made = [call.split() for call in reply] if isinstance(reply, list) else []
        calls = [{"name": name, "args": {"who": who}, "id": f"c{next(_ids)}"} for name, who in made]
        message = AIMessage("" if calls else reply, tool_calls=calls, usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=message)])


class Bank:
    """Knows ada and bob. `ledger` has every call that was run, and `paid` every payment."""

    def __init__(self):
        self.ledger, self.paid, self.accounts = [], [], {"ada", "bob"}

    def look(self, who: str) -> str:
        """Look an account up."""
        return self._note("look", who, "found")

    def pay(self, who: str) -> str:
        """Pay into an account."""
        result = self._note("pay", who, "paid")
        self.paid.append(who)
        return result

    def enrol(self, who: str) -> str:
        """Open an account."""
        self.accounts.add(who)
        return self._note("enrol", who, "enrolled")

    def _note(self, tool, who, result):
        self.ledger.append(f"{tool} {who}")
        if who not in self.accounts:
            raise ValueError(f"no account '{who}'")
        return f"{result} {who}"

    def agent(self, model, *, before=(), after=(), checkpointer=None, **options):
        middleware = [*before, RollbackMiddleware(read_only=[self.look], **options), *after]
        tools = [self.look, self.pay, self.enrol]
        return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer)


def told(messages):
    """Spells each message as its calls, or else its text."""
    return [
        ", ".join(f"{c['name']} {c['args'].get('who')}" for c in getattr(one, "tool_calls", []))
        or one.text
        for one in messages
    ]
