"""When two answers are the same one."""


def same_answer(a: str, b: str) -> bool:
    """Equal but for case, spacing, emphasis and the final full stop."""
    return _canonical(a) == _canonical(b)


def _canonical(answer: str) -> str:
    return " ".join(answer.casefold().split()).lstrip("* ").rstrip(".* ")
