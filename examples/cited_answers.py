"""Answers from a LangChain retriever's documents with citations, or says that it cannot."""

import sys
from typing import Any

from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_huggingface import HuggingFaceEmbeddings

from backtrail.graphs import create_gcot
from backtrail.llm_backends import TransformersBackend

PAGES = {
    "hours": "The shop is open from 9 to 18 on weekdays. It is closed on Sundays.",
    "returns": "Returns are accepted within 30 days. Refunds go to the card that paid.",
    "warranty": "Every bicycle has a warranty of two years. It does not cover tyres.",
    "delivery": "Delivery costs $12, and is free for orders over $200.",
}
QUESTIONS = ["How will I get my money back?", "Who founded the shop?"]


def answer(graph: Any, retriever: Any, question: str) -> str:
    given = RunnablePassthrough.assign(passages=lambda state: retriever.invoke(state["question"]))
    found = (given | RunnablePassthrough.assign(result=graph)).invoke({"question": question})
    if found["result"]["abstained"]:
        return "The documents do not say."
    notes = (
        f"  [{found['passages'][one['passage']].metadata['page']}] {one['quote']}"
        for one in found["result"]["citations"]
    )
    return "\n".join([found["result"]["answer"], *notes])


if __name__ == "__main__":
    embeddings = HuggingFaceEmbeddings(model_name="sentence-transformers/all-MiniLM-L6-v2")
    pages = [{"page": name} for name in PAGES]
    store = InMemoryVectorStore.from_texts(list(PAGES.values()), embeddings, pages)
    gcot = create_gcot(TransformersBackend("ibm-granite/granite-4.0-350m"))
    for question in sys.argv[1:] or QUESTIONS:
        print(
            question, answer(gcot, store.as_retriever(search_kwargs={"k": 3}), question), sep="\n"
        )
