"""Weighs the labels by three sources: the model's choice, `association` and `similarity`.

The model chooses twice, the second time with the list reversed and no examples. As far as the two
agree, they stand. As far as they differ, its bias is taken off, and the other sources decide.
Examples set the weights.
"""

import hashlib
import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from ...llm_backends.common.blocking import run_blocking
from ..decoding import thinking
from ..formats.labels import LabelTrie, Scores, normalised
from ..prompt.conversation import to_turns
from ..prompt.encode import PromptTooLongError, encode_input, question_asked, text_inputs
from ..prompt.examples import nearest_examples
from ..runtime.run import Run
from ..runtime.settings import Settings, Shot
from ..runtime.state import LabelEvidence
from ..sources.spans import NEGLIGIBLE
from ..text import english
from ..voting.tally import group_by
from .association import association
from .similarity import Similarity
from .trust import fit_trust

# What turns each source's scores into log odds.
_CHOICE_WEIGHT, _SIMILARITY_WEIGHT = 0.4, 15
_OWN_LEAD = 0.15  # in log odds, by which the evidence must beat the model's own choice
_MAX_LABELS_UNAIDED = 5
_MAX_TRIAL_TOKENS = 12_000
_IN_THE_PROMPT = {
    *("labels", "examples", "max_examples", "system_prompt", "user_prompt", "template_args")
}


async def weigh_labels(
    state: Mapping[str, Any], run: Run[Any], reordered: list[int]
) -> LabelEvidence:
    """Gathers the evidence for each label. `reordered` is the prompt with their list in reverse."""
    run = run.quiet.unrecorded
    turns = [] if text_inputs(state) else to_turns(state["messages"])
    said = question_asked(state) or turns[-1]["content"]
    text = "\n\n".join(filter(None, [*run.task.get("passages", []), said]))
    system = turns[0]["content"] if turns and turns[0]["role"] == "system" else ""
    classifier = await run.call(_classifier_for, run, system)
    sources = await classifier.sources(run, text, [run.task["token_ids"], reordered])
    # The task's own prompt is kept apart, since RecRoll adds a verifier's message to it.
    own_weight = classifier.trust[0] * sources.own_weight
    offsets = classifier.trust @ sources.odds - own_weight * sources.own
    return LabelEvidence(
        own_weight=float(own_weight),
        offsets=dict(zip(run.settings.labels, offsets.tolist(), strict=True)),
    )


class _Sources(NamedTuple):
    odds: Scores
    """A row of log odds for each prompt, for `association` and for `similarity`."""
    own: Scores
    """The labels' log probabilities after the task's own prompt."""
    own_weight: float
    """Their weight in the first row."""


@dataclass
class _Classifier:
    """What holds for every text under the same labels, examples and instructions."""

    trie: LabelTrie
    similarity: Similarity
    instruction: str
    biases: list[Scores]
    """For each order of the list, how far the model leans to each label whatever the text."""
    trust: Scores
    """The weight of each source."""
    reliability: float | None = None
    """The embedder's weight by itself, if examples have shown it."""

    async def sources(
        self, run: Run[Any], text: str, prompts: list[list[int]], similar: Scores | None = None
    ) -> _Sources:
        """Asks each source about a text. `similar` has the embedder's scores, if they are known."""
        # A thought cannot be repeated cheaply, so the choice that follows one stands alone.
        if "thought" in run.task or not self.trie.fits(run, prompts[1]):
            prompts = prompts[:1]
        found = await run.gather([self.trie.log_probs(run, prompt) for prompt in prompts])
        discord = 1 - np.exp(found[0] + found[-1]).sum()
        # A bias may be right, as for "English" among languages, so it counts only in doubt too.
        pairs = zip(found, self.biases, strict=False)
        choices = [normalised(one - discord * bias) for one, bias in pairs]
        doubt = _room_for_doubt(run.settings) * discord
        doubt = doubt if doubt >= NEGLIGIBLE else 0.0
        weight = (1 - doubt) * _CHOICE_WEIGHT / len(choices)
        odds = np.zeros((len(self.trust), len(found[0])))
        odds[: len(choices)] = weight * np.array(choices)
        odds[0, found[0].argmax()] += _OWN_LEAD
        if reliability := doubt if self.reliability is None else self.reliability:
            similar = await run.call(self.similarity.scores, text) if similar is None else similar
            odds[-1] = reliability * _SIMILARITY_WEIGHT * np.asarray(similar)
        if doubt:
            odds[-2] = doubt * await association(run, self.instruction, text, odds.sum(axis=0))
        return _Sources(odds, found[0], weight)


def _room_for_doubt(settings: Settings) -> float:
    """Returns the most that the model gives way to the other sources, which lean to topics.

    A few labels are often not topics, as degrees of urgency are not. A letter or a number is none.
    """
    meanings = (text or label for label, text in settings.descriptions.items())
    topics = sum(sum(map(str.isalpha, one)) > one.isascii() for one in meanings)
    return 1 - (_MAX_LABELS_UNAIDED / max(topics, _MAX_LABELS_UNAIDED)) ** 2


def _classifier_for(run: Run[Any], system: str) -> _Classifier:
    """Makes the classifier, or waits for the run that is making it."""
    settings = repr(run.settings.model_dump(include=_IN_THE_PROMPT))
    key = hashlib.sha256(ascii([settings, system]).encode()).digest(), "thought" in run.task
    return run.memo.get(key, lambda: run_blocking(_learn(replace(run, is_async=False), system)))


async def _learn(run: Run[Any], system: str) -> _Classifier:
    settings, count = run.settings, len(run.settings.labels)
    trie, similarity = LabelTrie(run), Similarity(settings, run.embeddings)
    told = settings.user_prompt, system, settings.system_prompt, english.TO_CLASSIFY
    instruction = next(filter(None, told)).replace("{question}", "")
    classifier = _Classifier(trie, similarity, instruction, [np.zeros(count)] * 2, np.ones(4))
    indices = [index for _, index in similarity.examples]
    if indices:
        held_out = _SIMILARITY_WEIGHT * similarity.held_out()[:, None]
        # The examples can overrule this prior. Two labels are mostly opposites on one topic.
        classifier.reliability = fit_trust(held_out, indices, [max(0.0, 1 - 2 / count)])[0]
    if "thought" in run.task:  # what the model does without one says little
        return classifier

    # Contextual calibration (Zhao et al. 2021). Adding 1/count bounds it, since a label such as
    # "neutral" is the right one for no content.
    prompts_of = partial(_prompts, run, trie, system)
    always_shown = settings.examples if len(settings.examples) <= settings.max_examples else ()
    if prompts := prompts_of(english.NO_CONTENT, always_shown):
        blank = await run.gather([trie.log_probs(run, prompt) for prompt in prompts])
        classifier.biases = [np.log(np.exp(one) + 1 / count) for one in blank]

    # Try every source on some examples, each as if it were not among them.
    odds, right, spent = list[Scores](), list[int](), 0
    for place in _from_each_label(indices):
        text = similarity.examples[place][0]
        others = tuple(one for one in settings.examples if one.question != text)
        without = settings.model_copy(update={"examples": others})
        prompts = prompts_of(text, nearest_examples(text, without, run.embeddings))
        if not prompts or (spent := spent + sum(map(len, prompts))) > _MAX_TRIAL_TOKENS:
            break
        sources = await classifier.sources(run, text, prompts, similarity.held_out()[place])
        odds.append(sources.odds)
        right.append(indices[place])
    if right:
        classifier.trust = fit_trust(np.array(odds), right, classifier.trust.tolist())
    return classifier


def _from_each_label(indices: list[int]) -> list[int]:
    """Returns the examples' places in a fixed random order that takes from each label in turn."""
    shuffled = random.Random(0).sample([*enumerate(indices)], len(indices))
    turns = zip_longest(*group_by(dict(shuffled)))
    return [place for turn in turns for place in turn if place is not None]


def _prompts(
    run: Run[Any], trie: LabelTrie, system: str, text: str, examples: tuple[Shot, ...]
) -> list[list[int]]:
    """Returns the two prompts that ask for a text's label, or none if they do not fit."""
    arguments = {**run.settings.template_args, "enable_thinking": False}
    settings = run.settings.model_copy(update={"examples": examples, "template_args": arguments})
    messages: list[BaseMessage] = [SystemMessage(system), HumanMessage(text)]
    with suppress(PromptTooLongError):
        task, _ = encode_input({"messages": messages}, replace(run, settings=settings), None, False)
        both = task["token_ids"], task.get("reordered_ids", [])
        prompts = [ids + thinking.skipping(run, ids) for ids in both]
        return prompts if all(trie.fits(run, prompt) for prompt in prompts) else []
    return []
