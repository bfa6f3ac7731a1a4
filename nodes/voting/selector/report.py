"""What cross-validation found when a selector was fitted."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MIN_QUESTIONS = 100

Share = Annotated[float, Field(ge=0, le=1)]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Threshold(Frozen):
    """What one value of `min_probability` did on questions that the selector had not seen."""

    min_probability: Share
    answered: Share
    right: Share
    right_at_least: Share
    """A lower bound. Those of all thresholds hold together with 95% confidence."""


class FitReport(Frozen):
    """Scores from 0 to 1. The selector's are on questions that it had not seen."""

    questions: int
    default: Share
    score: Share
    ceiling: Share
    """The score of each question's best candidate."""
    gain_low: float
    gain_high: float
    """The 95% interval of `score` less `default`."""
    auroc: Share | None
    mean_probability: Share
    share_right: Share
    thresholds: tuple[Threshold, ...]

    @property
    def is_better(self) -> bool:
        """Tells whether the gain over the default is beyond noise."""
        return self.gain_low > 0

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.questions < MIN_QUESTIONS:
            found.append(
                f"{self.questions} questions are too few to trust these figures or the "
                f"probability. Use at least {MIN_QUESTIONS}."
            )
        if self.score <= self.default:
            found.append(
                "The selector is no better than the default, so it keeps the default's vote and "
                "only adds a probability."
            )
        elif not self.is_better:
            found.append(
                "The selector may be no better than the default: its gain is within noise."
            )
        return found

    def __str__(self) -> str:
        gain = (self.score - self.default, self.gain_low, self.gain_high)
        lines = [
            f"Cross-validated on {self.questions} questions, out of 100:",
            f"  Default   {100 * self.default:5.1f}",
            f"  Selector  {100 * self.score:5.1f}"
            + "   {:+.1f} [{:+.1f}, {:+.1f}]".format(*(100 * one for one in gain)),
            f"  Ceiling   {100 * self.ceiling:5.1f}   if the best candidate always won",
            f"The mean probability is {self.mean_probability:.2f}, and {self.share_right:.2f} of "
            "the answers are right."
            + ("" if self.auroc is None else f" Its AUROC is {self.auroc:.2f}."),
            "",
            "  min_probability  Answered  Right  At least (95%)",
            *(
                f"  {one.min_probability:15.3f}  {one.answered:8.0%}  {one.right:5.0%}  "
                f"{one.right_at_least:14.0%}"
                for one in self.thresholds
            ),
        ]
        return "\n".join(lines)
