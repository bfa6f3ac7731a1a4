"""Scores answers from three passages on XQuAD, beside greedy decoding that may decline.

The folder holds `xquad.en.json` and its German and Spanish fellows. A stopped run resumes.
"""

import argparse
import json
import re
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from printing import points
from xquad import Case, cases

from backtrail.experiments import intervals
from backtrail.experiments.metrics import match
from backtrail.graphs import GCoTSettings, create_baseline, create_gcot
from backtrail.llm_backends import TransformersBackend

RIVALS = {
    "strict": "Question: {}\nAnswer briefly from the text above. If the text does not hold the "
    'answer, say "I don\'t know".',
    "mild": 'Use the text above to answer. You may say "I don\'t know" if it has none.\n\n{}',
    "plain": "{}",
}
_DECLINES = re.compile(
    r"(?i)(?:n't|not) (?:know|mention|provide|contain|specif|stat|includ|giv)|no (?:information"
    r"|answer|mention|lo sé|sé|se (?:menciona|proporciona|especifica))|weiß (?:es )?nicht"
    r"|nicht (?:erwähnt|angegeben|genannt)|keine (?:Information|Angabe|Antwort)"
)


def play(backend: Any, case: Case, method: str) -> dict[str, Any]:
    settings = GCoTSettings(max_new_tokens=40, answer_format="text")
    if method in RIVALS:
        prompt = "\n\n".join([*case.passages, RIVALS[method].format(case.question)])
        result = create_baseline(backend, "greedy", settings).invoke({"question": prompt})
    else:
        given = {"question": case.question, "passages": case.passages}
        result = create_gcot(backend, settings).invoke(given)
    declines = result["abstained"] or bool(_DECLINES.search(result["answer"]))
    is_answered = bool(match(result["answer"], case.answers)) and not declines
    return {
        "method": method,
        "has_answer": case.place is not None,
        "declines": declines,
        "is_right": declines if case.place is None else is_answered,
        "cites_it": any(case.answers[0] in one["quote"] for one in result["citations"]),
        **{key: result[key] for key in ("answer", "citations", "confidence")},
    }


def report(rows: Any) -> None:
    ours = rows[rows.method == "gcot"]
    for name, own in rows.groupby("method"):
        gain = intervals.paired_difference(ours.is_right * 1.0, own.is_right * 1.0)
        print(f"{name} {points(intervals.mean(own.is_right * 1.0))}, GCoT's gain {points(gain)}")
    print(rows.pivot_table("is_right", "method", "language").round(2))
    print(rows.pivot_table(["is_right", "declines"], "method", "has_answer").round(2))
    answered = ours[ours.is_right & ours.has_answer]
    print(f"{answered.cites_it.sum()} of {len(answered)} right answers cite the gold answer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/cited"))
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--count", type=int, default=36, help="Questions in each language.")
    parser.add_argument("--design", action="store_true", help="Use the design's articles.")
    args = parser.parse_args()
    backend = TransformersBackend(args.model, device="cpu", dtype="float32", cache_bytes=2**30)
    args.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for language in ("en", "de", "es"):
        asked = cases(args.data, language, args.count, for_design=args.design)
        for (index, case), method in product(enumerate(asked), [*RIVALS, "gcot"]):
            if not (path := args.out / f"{language}-{index}-{method}.json").exists():
                path.write_text(json.dumps(play(backend, case, method)), encoding="utf-8")
            rows.append({**json.loads(path.read_bytes()), "language": language})
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
