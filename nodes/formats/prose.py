"""Takes the sentences off both ends of code that has no fence, by their shape in any language."""

import regex

# Words, with quotations and inline code among them, but none of code's own signs.
_WORD = r"""(?:`[^`\n]*`|"[^"\n]*"|(?<!\w)'[^'\n]*'|\([^()\n]*\)
    |[^\s`"=;{}()\[\]<>*|&$#\\.!?:。！？：]|[.!?:](?=\w))++"""  # noqa: RUF001
# Keywords are in lower case or in capitals, and a lone word before a colon is a key.
_SENTENCE = rf"""(?=[\p{{Lu}}\p{{Lo}}¡¿])(?!\p{{Lu}}{{2,}}[ ]){_WORD}
    (?:(?:[ ]{_WORD})*+(?:[.!?]++(?=\s|$)|[。！？：]|:(?=[ ]*\n(?![ \t-])))
    |(?:[ ]{_WORD}){{2,}}+:(?=\s))"""  # noqa: RUF001
_OPENING = regex.compile(rf"(?:\s*+{_SENTENCE})*+", regex.VERBOSE)
# A key in YAML looks the same, so what follows must have a keyword in capitals or a sign of code.
_LABEL = regex.compile(
    r"\s*+\p{Lu}\w*+(?: \w++)?:[ \t]++"
    r"(?=(?:\p{Lu}{4,}|select|import) |[^\n]*?(?:[=;|`]|\w\(| --?\w))"
)
_INLINE = regex.compile(r"`([^`\n]*)`")


def without_prose(text: str) -> str:
    """Returns the code between any opening and closing sentences; blank if there is none."""
    if not (rest := _after_sentences(text)).strip():
        # A single word in backticks is a name that the reply mentions.
        return max((code for code in _INLINE.findall(text) if " " in code), key=len, default="")
    label = _LABEL.match(rest)
    lines = rest[label.end() if label else 0 :].split("\n")
    while lines[1:] and (
        not (lines[-1][:1].isspace() and lines[-1].strip())
        and not _after_sentences(lines[-1]).strip()
    ):
        lines.pop()
    code = "\n".join(lines)
    return inline[1] if (inline := _INLINE.fullmatch(code.strip())) else code


def _after_sentences(text: str) -> str:
    opening = _OPENING.match(text)
    return text[opening.end() if opening else 0 :]
