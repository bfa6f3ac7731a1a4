"""Guesses from the user's words whether a turn wants a short answer, code or an open reply."""

import re
from typing import Literal

# A request is at the start or the end of a long text. Each is searched only this far.
_EDGE_CHARACTERS = 400

_ASKS = (
    r"(?:^|[.!?:,]\s|\n)(?:(?:please|now|and|then|also|just|(?:can|could|would|will) you"
    r"|help me(?: to)?|i(?:'d| would)? (?:like|want|need) you to) )*"
)
_PROGRAM = (
    r"\b(?:function(?! rule)|script|program|query|class(?! schedule)|method|code|snippet|command"
    r"|component|unit tests?)\b"
)
_ALSO_A_WORD = "python|java|rust|ruby|swift|shell|pandas"
_LANGUAGE = (
    r"\b(?:javascript|typescript|golang|php|kotlin|bash|\w*sql|sqlite|json|ya?ml|toml|xml|html|css"
    rf"|regex|regular expression|dockerfile|(?:in|into|using) (?:{_ALSO_A_WORD})"
    rf"|(?:{_ALSO_A_WORD})(?= {_PROGRAM}| one-liner))\b|\bc(?:\+\+|#)"
)
_CODE = re.compile(
    rf"{_ASKS}(?:implement|refactor|debug)\b"
    rf"|{_ASKS}(?:write|fix|complete|rewrite)\b(?: (?!movie|film|for|about)\S+){{0,3}}"
    rf" {_PROGRAM}(?! \w\()"
    rf"|{_ASKS}(?:create|generate|make|define|build|give me) an? (?:\w+ )?{_PROGRAM}"
    r" (?:that|which|to)\b"
    rf"|{_ASKS}(?:write|create|generate|give|show|make|convert|turn|return|output|produce|provide"
    rf"|format|extract|define|build|fix|i (?:need|want))\b(?:(?!about )[^?\n]){{0,80}}"
    rf"(?:{_LANGUAGE})"
    rf"|(?:{_LANGUAGE}) (?:{_PROGRAM}|statement|object|one-liner)"
    r" (?:to|that|for|which|would|with)\b"
    r"|\b(?:as|in|to|with) (?:an? |valid )?(?:json|ya?ml|sql)\b[^?]*$|^(?:sql|json)\b"
    r"|(?:^|\n)def \w+\("
)
_WRITING = re.compile(
    rf"{_ASKS}(?:(?:write|rewrite)(?! (?:down|your|[-\d$\\(]|the (?:number|answer|equation"
    r"|sum|product|fraction|value|expression|decimal|ratio|result)))"
    r"|draft|compose|summari[sz]e|translate|rephrase|paraphrase|proofread|continue|describe"
    r"|explain|discuss|outline|brainstorm|suggest|recommend|imagine|pretend|plan (?:my|our)"
    r"|introduce"
    r"|apologi[sz]e|come up with|tell(?: me| us)? (?:an?|about|more)"
    r"|(?:create|generate|make|give(?: me| us)?|list)\b[^.?\n]{0,30}"
    r"(?:story|poem|haiku|essay|e-?mail|letter|joke|slogan|recipe|plan|ideas|tips|ways|advice))\b"
)
_PLEASANTRY = re.compile(
    r"\W*(?:hi|hello|hey|thanks?|thank you|thx|cheers|bye|goodbye|see you|ok|okay|sorry|how are you"
    r"|good (?:morning|afternoon|evening|night)|never mind|sounds good|that(?:'s| is) all|got it"
    r"|much appreciated|(?:great|perfect|cool|nice|awesome)(?! \w))\b(?!.*\bwh(?:at|ich|o)\b)"
)
_NUMBER = re.compile(r"\d|\b(?:two|three|four|five|six|seven|eight|nine|ten|half|twice|dozen)\b")
_FIGURE = re.compile(rf"\d[\d.,]*|{_NUMBER.pattern}")
_CALCULATION = re.compile(
    rf"\bhow (?:many|much(?! longer)|old|far|fast|tall)\b|\d ?[+*\u00d7\u00f7^=] ?\d|\d [-/] \d"
    rf"|{_ASKS}(?:calculate|compute|solve|evaluate|simplify|convert|subtract|multiply|divide"
    r"|add \S+ (?:and|to) \d)|\b(?:what(?:'s| is| was| are)|find) (?:[-\d$\\(]|left\b|the (?:sum"
    r"|total|value|product|area|average|mean|probability|remainder|result|next|speed|ratio"
    r"|percentage)\b)|\bwhich is (?:bigger|larger|greater|smaller)\b"
)
_NEEDS_PROSE = "best|meaning|purpose|point|reason|cause|problem|issue|fix|history|story|plot|role"
_ASKS_FOR_A_QUANTITY = re.compile(
    r"[.,]\s(?:what (?:percent|fraction|number|time)|how (?:long|wide|high|deep|heavy|big)"
    r"|what(?:'s| is| was| are| were| will(?: be)?) (?:his|her|its|their|the|\w+'s)\b"
    rf"(?! (?:{_NEEDS_PROSE})\b))[^.!?\n]*\?$"
)
_OPTIONS = re.compile(r"(?:^|\s)\(?a[).] .{1,300}?\s\(?b[).] ", re.DOTALL)
_ASKS_FOR_A_FACT = re.compile(
    r"(?:^|[.!?]\s|\n)(?:who|whom|whose|when|where|which|how (?:many|much|old|far|tall)"
    r"|what (?:year|colou?r|day|country|city)|what(?:'s| is| was) the "
    rf"(?!difference|{_NEEDS_PROSE})|is|was|does|did)\b[^.!?\n]*\?$"
)
_ONESELF = re.compile(r"\b(?:i|me|my|we|our|you|your)\b")
_PERSONAL = re.compile(rf"{_ONESELF.pattern}|\b(?:it|there)\b")


def guess_format(
    request: str, *, is_chat: bool, has_context: bool = False
) -> Literal["short", "code", "text"]:
    """Chooses the kind of answer. In doubt, a chat gets text, and a question a short answer.

    `has_context` says that there are instructions or earlier replies, as in a support chat, where
    a question of fact wants a whole reply too.
    """
    request = request.strip().casefold().replace("\u2019", "'")
    paragraphs = request.split("\n\n")
    first, last = paragraphs[0][:_EDGE_CHARACTERS], paragraphs[-1][-_EDGE_CHARACTERS:]
    # A passage before a question may say anything.
    edges = [last] if last.endswith("?") and not first.endswith(":") else [first, last]

    def says(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.search, edges))

    if says(_CODE):
        return "code"
    if "```" in request and (is_chat or not last.endswith("?")):
        return "text" if "?" in first + last else "code"
    # "Write a poem about 2 cats and how much they eat" is no sum, but "What is 2 + 3? Explain" is.
    if _WRITING.match(edges[0]) and not edges[0].startswith("explain"):
        return "text"
    has_options = _OPTIONS.search(request[-5 * _EDGE_CHARACTERS :])
    is_sum = says(_CALCULATION) and _NUMBER.search(request) and "should i" not in last
    if has_options or is_sum:
        return "short"
    if says(_WRITING):
        return "text"
    if _is_word_problem(last):
        return "short"
    if not has_context and _ASKS_FOR_A_FACT.search(last) and not _PERSONAL.search(last):
        return "short"
    return "text" if is_chat or (_PLEASANTRY.match(request) and len(request) < 80) else "short"


def asks_something(request: str) -> bool:
    """Tells a question or a search from a request to write, such as for a summary."""
    has_mark = any(mark in request for mark in "?\uff1f\u061f")
    is_writing = guess_format(request, is_chat=False) != "short"
    return not is_writing or (has_mark and not _WRITING.search(request.casefold()))


def _is_word_problem(text: str) -> bool:
    """Tells whether the text gives two figures about someone else, and then asks for another."""
    asked = _ASKS_FOR_A_QUANTITY.search(text)
    return bool(asked and len(_FIGURE.findall(text)) > 1 and not _ONESELF.search(text))
