"""Reads XML in which an element's children are a question's fields, as in ASDiv."""

from collections.abc import Iterator
from xml.etree import ElementTree

from .columns import Columns, Record


def read_xml(text: str, columns: Columns, source: str) -> Iterator[Record]:
    if "<!ENTITY" in text:  # which can expand without bound
        raise ValueError(f"{source} defines entities of its own, which are not read.")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise ValueError(f"{source}: it is not valid XML: {error}.") from None
    rows = (element for element in root.iter() if _is_row(element, columns))
    for number, row in enumerate(rows, start=1):
        yield f"<{row.tag}> {number}", [(field.tag, _value(field)) for field in row]


def _is_row(element: ElementTree.Element, columns: Columns) -> bool:
    texts = [field.tag for field in element if isinstance(_value(field), str)]
    return bool(columns.candidates("question", texts))


def _value(field: ElementTree.Element) -> str | list[str]:
    if len(field) and not (field.text or "").strip():
        return ["".join(part.itertext()) for part in field]
    return "".join(field.itertext())
