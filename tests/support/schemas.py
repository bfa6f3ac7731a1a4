"""Random JSON Schemas, from sensible to absurd, and random texts that their grammars allow."""

from backtrail.llm_backends.common.grammars import Grammars, Vocabulary, allows
from backtrail.nodes.formats.schema.json_grammar import value_grammar
from backtrail.nodes.formats.schema.loader import read_schema

_END = 256
_BYTES = Grammars(Vocabulary([*(bytes([b]) for b in range(_END)), b"\xff."], [_END], [_END], list))
_NAMES = ["a", "b", "ab", 'q"', "é", ""]
_VALUES = [0, -1, 2**63 + 1, 0.5, 1e300, "a", "", "é\n", None, True, [], [1, "a"], {}, {"a": [1]}]
_SCALARS = [
    {"type": "boolean"},
    {"type": "null"},
    {"type": ["integer", "null"], "minimum": -5, "maximum": 500},
    {"type": "number", "minimum": 1, "exclusiveMaximum": 3},
    {"type": "string", "maxLength": 2},
    {"type": "string", "pattern": "^[a-c]{2}$"},
]
_PATTERNS = ["^a", "b$", r"^(?!a)[ab]{1,2}$", r"^([ab])\1$", r"^\d\d?$", "^$"]


def plain_schema(rng, depth=3):
    """Returns a schema that some value fits, and that a grammar can hold whole."""

    def inner():
        return plain_schema(rng, depth - 1)

    match rng.randrange(7 if depth else 2):
        case 0:
            return dict(rng.choice(_SCALARS))
        case 1:
            return {"enum": rng.sample(_VALUES, 3)}
        case 2:
            return {"anyOf": [inner(), inner()]}
        case 3:
            bounds = {"minItems": rng.randrange(3), "maxItems": rng.randint(2, 4)}
            first = [inner() for _ in range(rng.randrange(3))]
            return {"type": "array", "items": inner(), **bounds} | (
                {"prefixItems": first} if first else {}
            )
    names = rng.sample(_NAMES, rng.randint(1, 4))
    required = rng.sample(names, rng.randint(0, len(names)))
    most = rng.randint(len(required), len(names) + 1)
    return {
        "type": "object",
        "properties": {name: inner() for name in names},
        "required": required,
        "minProperties": rng.randint(0, min(most, len(names))),
        "maxProperties": most,
    }


def odd_schema(rng, depth=3, *, is_root=True):
    """Returns a well-formed schema with any keywords, which may contradict each other."""

    def inner():
        return (
            odd_schema(rng, depth - 1, is_root=False) if rng.random() < 0.9 else rng.random() < 0.5
        )

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    def by(names):
        return lambda: {name: inner() for name in rng.sample(names, rng.randrange(3))}

    def one_of(values):
        return lambda: rng.choice(values)

    counts = [f"{m}{n}" for m in ("min", "max") for n in ("Length", "Items", "Properties")]
    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    keywords = {
        **dict.fromkeys(counts, one_of([0, 1, 2, 3, 10**12])),
        **dict.fromkeys(bounds, one_of([0, -0.5, 7, 2**63, 1e-9, -1e308])),
        "type": one_of(["object", "array", "string", "number", "integer", ["array", "object"]]),
        "const": one_of(_VALUES),
        "multipleOf": one_of([2, 0.25, 10**20]),
        "pattern": one_of(_PATTERNS),
        "format": one_of(["date", "email", "uuid4", "json"]),
        "uniqueItems": one_of([True]),
        "required": lambda: rng.sample(_NAMES, 2),
        "dependentRequired": lambda: {"a": ["b"]},
        "$ref": one_of(["#", "#/$defs/shared"]),
    }
    if depth:
        single = ["not", "if", "then", "else", "items", "contains", "propertyNames"]
        single += ["additionalProperties", "unevaluatedProperties", "unevaluatedItems"]
        keywords |= dict.fromkeys(single, inner)
        keywords |= dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several)
        keywords |= {"properties": by(_NAMES), "dependentSchemas": by(_NAMES)}
        keywords |= {"patternProperties": by(_PATTERNS[:-2])}
    schema = plain_schema(rng, min(depth, 1)) if rng.random() < 0.6 else {}
    schema |= {name: keywords[name]() for name in rng.sample(list(keywords), rng.randrange(4))}
    return {**schema, "$defs": {"shared": plain_schema(rng, 1)}} if is_root else schema


def chain_of_references(links, levels_in_each):
    """Returns a schema that is far deeper than its text."""
    definitions = {str(links): {"type": "null"}}
    for link in range(links):
        schema = {"$ref": f"#/$defs/{link + 1}"}
        for _ in range(levels_in_each):
            schema = {"items": schema}
        definitions[str(link)] = schema
    return {"$defs": definitions, "$ref": "#/$defs/0"}


def _constraint(schema):
    return _BYTES.constraint(value_grammar(read_schema(schema).schema, after_space=False), [])


def random_text(schema, rng, most_bytes=200):
    """Follows the schema's grammar at random. Returns None if the text does not end."""
    constraint, text = _constraint(schema), bytearray()
    for _ in range(most_bytes):
        allowed = [byte for byte in range(_END + 1) if allows(constraint.mask, byte)]
        short = [byte for byte in allowed if byte == _END or byte in b'"]},ab1']
        byte = rng.choice(short if short and rng.random() < 0.8 else allowed)
        if byte == _END:
            return text.decode()
        text.append(byte)
        constraint.advance(byte)
    return None


def can_write(schema, text):
    tokens = [*text.encode(), _END]
    return _constraint(schema).valid_start(tokens) == tokens
