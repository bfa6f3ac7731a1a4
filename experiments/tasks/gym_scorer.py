"""Scores answers to Reasoning Gym's tasks, so that none runs or takes unbounded time or memory.

Some of its scorers pass the answer to `eval` or to sympy's parser, or loop as often as it says.
Such a task has a guard, which returns text that is safe for the scorer, or None for no answer.
"""

import ast
import re
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

from .gym_integrals import is_antiderivative

Entry = Mapping[str, Any]

# The tasks whose scorers have been read, as of Reasoning Gym 0.1.25. Read a new one, with all that
# it calls, before adding it.
_CHECKED = """
    ab acre advanced_geometry aiw arc_1d arc_agi base_conversion basic_arithmetic bf
    binary_alternation binary_matrix bitwise_arithmetic boxnet caesar_cipher calendar_arithmetic
    chain_sum circuit_logic codeio coin_flip color_cube_rotation complex_arithmetic composite
    count_bits count_primes countdown course_schedule cryptarithm decimal_arithmetic
    decimal_chain_sum dice emoji_mystery family_relationships figlet_font
    fraction_simplification futoshiki game_of_life game_of_life_halting gcd graph_color
    group_anagrams gsm_symbolic intermediate_integration isomorphic_strings jugs kakurasu
    knight_swap knights_knaves largest_island lcm leg_counting letter_counting letter_jumble
    list_functions mahjong_puzzle manipulate_matrix maze mini_sudoku modulo_grid n_queens
    needle_haystack number_filtering number_format number_sequence number_sorting
    palindrome_generation palindrome_partitioning path_star polynomial_equations
    polynomial_multiplication pool_matrix power_function prime_factorization products
    propositional_logic puzzle24 quantum_lock ransom_note rearc rectangle_count rotate_matrix
    rotten_oranges rubiks_cube rush_hour self_reference sentence_reordering shortest_path
    simple_equations simple_geometry simple_integration sokoban spell_backward spiral_matrix
    string_insertion string_manipulation string_splitting string_synthesis sudoku survo
    syllogism time_intervals tower_of_hanoi tsumego word_ladder word_sequence_reversal
    word_sorting zebra_puzzles
"""
CHECKED_TASKS = frozenset(_CHECKED.split())

_SPARE_CHARACTERS = 10_000
_MAX_FORMULA = 2_000
_MAX_POWER = 1_000
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Pow, ast.UAdd, ast.USub)
_ATOM = r"[(¬\s]*[A-Z][)\s]*"


def score_answer(problems: Any, name: str, entry: Entry, answer: str) -> float:
    """Scores `answer` to a problem of the task `name`. One that the scorer fails on gets 0."""
    if len(answer) > _SPARE_CHARACTERS + 4 * len(str(entry["answer"])):
        return 0.0
    try:
        if name in ("simple_integration", "intermediate_integration"):
            return float(len(answer) <= _MAX_FORMULA and is_antiderivative(answer, entry))
        safe = _GUARDS[name](answer, entry) if name in _GUARDS else answer
        return min(1.0, float(problems.score_answer(safe, entry)))
    except Exception:
        return 0.0


def _literal(answer: str, entry: Entry) -> str | None:
    """Passes the right answer, or a Python list rewritten so that `eval` is safe on it."""
    for right in entry["metadata"].get("valid_answers", [entry["answer"]]):
        if answer.strip() == right.strip():
            return right
    value = ast.literal_eval(answer.strip())
    return repr(value) if isinstance(value, list | tuple | str) else None


def _arithmetic(answer: str, entry: Entry) -> str | None:
    """Lets through numbers, the problem's variables, the four operations and small powers."""
    is_short = len(answer) <= _MAX_FORMULA + 2 * len(str(entry["answer"]))
    if not (is_short and re.fullmatch(r"(?:(?![\d.]_*[eE])[\w\s+*/().-])+", answer, re.ASCII)):
        return None
    try:
        formula = ast.parse(answer.strip(), mode="eval").body
    except SyntaxError:
        return None
    variables = entry["metadata"].get("variables", [])
    return answer if all(_is_plain(node, variables) for node in ast.walk(formula)) else None


def _is_plain(node: ast.AST, variables: list[str]) -> bool:
    match node:
        case ast.BinOp(left=base, op=ast.Pow(), right=power):
            return (isinstance(base, ast.Name) or _is_small(base)) and _is_small(power)
        case ast.Name(id=name):
            return name in variables
        case ast.Constant(value=value):
            return type(value) in (int, float)
        case _:
            return isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Load, *_ARITHMETIC))


def _is_small(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and node.value in range(_MAX_POWER)


def _turns(answer: str, entry: Entry) -> str:
    """Reduces a repeat count such as `R999` modulo four, as the scorer would spell it out."""
    return re.sub(r"\d+(?P<rest>\S*)", lambda n: n[0] if n["rest"] else str(int(n[0]) % 4), answer)


def _slides(answer: str, entry: Entry) -> str:
    """Shortens `A+999`, which the scorer would try step by step, to more than the board's width."""
    return re.sub(r"\d+", lambda steps: str(min(int(steps[0]), 9)), answer)


def _fraction(answer: str, entry: Entry) -> str | None:
    """Refuses `1e999999999`, all of whose digits the scorer would work out."""
    return None if re.search(r"e[-+]?[\d_]{4}", answer.replace(",", "").lower()) else answer


def _proposition(answer: str, entry: Entry) -> str | None:
    """Passes only a well-formed proposition, as each stray word doubles the truth table."""
    depths = list(accumulate((char == "(") - (char == ")") for char in answer))
    is_formed = len(answer) <= _MAX_FORMULA and re.fullmatch(f"{_ATOM}(?:[∧∨→↔]{_ATOM})*", answer)  # noqa: RUF001
    return answer if is_formed and min(depths) >= 0 and depths[-1] == 0 else None


def _small_json(answer: str, entry: Entry) -> str | None:
    """Refuses far more structure than the gold answer has, as the scorer compares whole trees."""
    given, gold = (len(re.findall(r"[\[{,]", text)) for text in (answer, entry["answer"]))
    return answer if given <= 2 * gold + 20 else None


def _no_nan(answer: str, entry: Entry) -> str | None:
    """Refuses `nan`, which the scorer's test of distance would accept for any number."""
    return None if "nan" in answer.replace(" ", "").lower() else answer


def _same_verdict(answer: str, entry: Entry) -> str | None:
    """Lets through only the right verdict, as the scorer takes any text for it."""
    return answer if answer.strip(" \n.").lower() == entry["answer"].lower() else None


_GUARDS: dict[str, Callable[[str, Entry], str | None]] = {
    **dict.fromkeys(["binary_matrix", "n_queens", "spiral_matrix", "string_insertion"], _literal),
    **dict.fromkeys(["countdown", "polynomial_multiplication", "puzzle24"], _arithmetic),
    **dict.fromkeys(["complex_arithmetic", "number_sorting"], _no_nan),
    "codeio": _small_json,
    "coin_flip": _fraction,
    "game_of_life_halting": _same_verdict,
    "propositional_logic": _proposition,
    "rubiks_cube": _turns,
    "rush_hour": _slides,
}
