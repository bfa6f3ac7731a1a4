"""RecRoll's sampled writing."""

import hashlib

from ..run import Run
from ..transcript import Transcript
from ..writing import write
from .settings import RecRollSettings

RecRollRun = Run[RecRollSettings]


def request_seed(seed: int, round_number: int, part: str) -> int:
    """Depends on nothing else, so a resumed run draws what an uninterrupted one would."""
    digest = hashlib.sha256(f"{seed}/{round_number}/{part}".encode()).digest()
    return int.from_bytes(digest[:7])


async def sample(run: RecRollRun, transcript: Transcript, round_number: int, part: str) -> None:
    await write(
        run,
        transcript,
        {"round": round_number, "part": part},
        temperature=run.settings.temperature,
        seed=request_seed(run.settings.seed, round_number, part),
    )
