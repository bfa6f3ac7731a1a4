"""An agent on a small local model guesses an email address, and is rolled back to a lookup."""

from typing import Any

from langchain.agents import create_agent

from backtrail.adapters import ChatReasoner, RollbackMiddleware
from backtrail.graphs import create_gcot, studio
from backtrail.llm_backends import Backend

JOB = "Invite Nora Haddad to event evt_171."
CONTACTS = {"Nora Haddad": "nhaddad48@mail.com"}


def find_contact(name: str) -> dict[str, str]:
    """Find a person's email address by name."""
    return {"name": name, "email": CONTACTS[name]}


def invite(event_id: str, email: str) -> str:
    """Invite a person to an event."""
    if email not in CONTACTS.values():
        raise ValueError(f"'{email}' is not in the address book.")
    return f"Invitation sent to {email}."


def build(backend: Backend) -> Any:
    model = ChatReasoner(graph=create_gcot(backend), k=1, parallel_tool_calls=False)
    rollback = RollbackMiddleware(read_only=[find_contact])
    return create_agent(model, [find_contact, invite], middleware=[rollback])


agent = build(studio.backend)  # `make studio` serves it. BACKTRAIL_MODEL names another model.

if __name__ == "__main__":
    state = agent.invoke({"messages": JOB})
    for step in state["rollback"]["steps"]:
        for call in step["calls"]:
            fate = "rolled back" if step["rolled_back"] else "kept"
            print(f"{fate:12}{call['name']}({call['args']}) {call['error']}".rstrip())
    print(state["messages"][-1].text)
