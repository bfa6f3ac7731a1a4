"""Scores answers from three passages on XQuAD, beside greedy decoding that may decline.

The folder holds `xquad.en.json` and its German and Spanish fellows. A stopped run resumes.
"""

import asyncio
import re
from functools import partial
from itertools import product
from typing import Any

import pandas as pd
from common import (
    GRANITE,
    gain,
    options,
    print_table,
    resumed,
    score,
)
from xquad import Case, cases

from backtrail.experiments.metrics import match
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import TransformersBackend

RIVALS = {
    "strict": "Question: {}\nAnswer briefly from the text above. If the text does not hold the "
    'answer, say "I don\'t know".',
    "mild": 'Use the text above to answer. You may say "I don\'t know" if it has none.\n\n{}',
    "plain": "{}",
}
DECLINES = re.compile(
    r"(?i)(?:n't|not) (?:know|mention|provide|contain|specif|stat|includ|giv)|no (?:information"
    r"|answer|mention|lo sé|sé|se (?:menciona|proporciona|especifica))|weiß (?:es )?nicht"
    r"|nicht (?:erwähnt|angegeben|genannt)|keine (?:Information|Angabe|Antwort)"
)


async def answer(backend: Any, case: Case, method: str) -> dict[str, Any]:
    settings = GCoTSettings(max_new_tokens=40, answer_format="text")
    if method in RIVALS:
        prompt = "\n\n".join([*case.passages, RIVALS[method].format(case.question)])
        result = await create_baseline(backend, "greedy", settings).ainvoke({"question": prompt})
    else:
        given = {"question": case.question, "passages": case.passages}
        result = await create_gcot(backend, settings).ainvoke(given)
    declines = result["abstained"] or bool(DECLINES.search(result["answer"]))
    is_answered = bool(match(result["answer"], case.answers)) and not declines
    return {
        "method": method,
        "has_answer": case.place is not None,
        "declines": declines,
        "is_right": declines if case.place is None else is_answered,
        "cites_it": any(case.answers[0] in one["quote"] for one in result["citations"]),
        **{key: result[key] for key in ("answer", "citations", "confidence")},
    }


def report(frame: Any) -> None:
    methods = dict(list(frame.groupby("method", sort=False)))
    right = {name: own.is_right.to_numpy() for name, own in methods.items()}
    rows = []
    for name, own in methods.items():
        shares = {
            **own.groupby("language").is_right.mean(),
            "With the passage": own[own.has_answer].is_right.mean(),
            "Declined with it": own[own.has_answer].declines.mean(),
            "Without": own[~own.has_answer].is_right.mean(),
        }
        row = {"Method": name, "Right": score(right[name])}
        row["Gain of gcot"] = gain(right["gcot"], right[name])
        rows.append(row | {column: f"{100 * share:.0f}" for column, share in shares.items()})
    cites = methods["gcot"].query("is_right and has_answer").cites_it
    print_table(f"{cites.sum()} of GCoT's {len(cites)} right answers cite the gold answer", rows)


def main() -> None:
    parser = options(__doc__, model=GRANITE, out="cited", limit=36, data="XQuAD's files")
    parser.add_argument("--design", action="store_true", help="Use the design's articles.")
    args = parser.parse_args()
    backend = TransformersBackend(args.model, device="cpu", dtype="float32", cache_bytes=2**30)
    rows = []
    for language in ("en", "de", "es"):
        asked = cases(args.data, language, args.limit, for_design=args.design)
        jobs = {
            f"{index} {method}": partial(answer, backend, case, method)
            for (index, case), method in product(enumerate(asked), [*RIVALS, "gcot"])
        }
        done = asyncio.run(resumed(args.out / f"{language}.jsonl", jobs, at_once=1))
        rows += [{**row, "language": language} for row in done]
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
