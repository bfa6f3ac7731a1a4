"""Groups equal answers. Each function takes the answers by index, and a test of sameness."""

from collections.abc import Callable, Mapping

Groups = list[list[int]]
Same = Callable[[str, str], bool]


def agreeing(answer: str, answers: Mapping[int, str], same: Same) -> list[int]:
    """Returns the indices of the answers that equal `answer`. A blank answer equals none."""
    return [index for index, other in answers.items() if answer and other and same(answer, other)]


def grouped(answers: Mapping[int, str], same: Same) -> Groups:
    """Puts each answer that is not blank in the first group whose first answer equals it."""
    left, groups = {index: answer for index, answer in answers.items() if answer}, Groups()
    while left:
        groups.append(agreeing(next(iter(left.values())), left, same))
        left = {index: answer for index, answer in left.items() if index not in groups[-1]}
    return groups
