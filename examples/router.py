"""Routes each message to a desk by a conditional edge, and a doubtful one to a person."""

import sys
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph

from backtrail.graphs import GCoTSettings, create_gcot
from backtrail.llm_backends import Backend, TransformersBackend

DESKS = {
    "billing": "charges, invoices and refunds",
    "delivery": "an order or a parcel that is late, lost or on its way",
    "account": "signing in, passwords and personal details",
    "repairs": "a product that is broken or does not work",
}
EXAMPLES: Any = [
    ("Why was my card charged twice?", "billing"),
    ("Please send me a receipt.", "billing"),
    ("The courier never came.", "delivery"),
    ("Can you leave the box with my neighbour?", "delivery"),
    ("I am locked out.", "account"),
    ("How do I change my email address?", "account"),
    ("The kettle will not switch on.", "repairs"),
    ("The screen has a crack in it.", "repairs"),
]
SETTINGS = GCoTSettings(
    labels=DESKS, examples=EXAMPLES, system_prompt="Choose the desk for the customer's message."
)
MIN_CONFIDENCE = 0.6


class Ticket(TypedDict, total=False):
    message: str
    handled_by: str


def build(backend: Backend, **options: Any) -> Any:
    classifier = create_gcot(backend, SETTINGS, **options)

    def route(ticket: Ticket) -> str:
        result = classifier.invoke({"question": ticket["message"]})
        return result["answer"] if result["confidence"] >= MIN_CONFIDENCE else "person"

    graph, desks = StateGraph(Ticket), [*DESKS, "person"]
    for desk in desks:
        graph.add_node(desk, lambda ticket, desk=desk: {"handled_by": desk})
    graph.add_conditional_edges(START, route, desks)
    return graph.compile()


if __name__ == "__main__":
    router = build(TransformersBackend())
    for message in sys.argv[1:] or [
        "When will my parcel get here?",
        "I forgot my password.",
        "The toaster smokes when I plug it in.",
        "I want my money back.",
        "Are you hiring?",
    ]:
        print(f"{router.invoke({'message': message})['handled_by']:9} {message}")
