"""A model with ten words, and a task in which only the first round's summary can earn anything."""

import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from backtrail.graphs import RecRollSettings
from backtrail.training import TrainingSettings, train_recroll
from support.models import tiny_model

WORDS = ["</s>", "?", "red", "blue", "green", "sum", "A", "B", "C", "D"]
TASK = [{"question": " ".join(words), "answer": "blue"} for words in ["A", "B", "C", "AB", "BC"]]
# No round has an answer, for want of a number, so RecRoll returns the last summary.
SETTINGS = RecRollSettings(
    max_rounds=2,
    max_new_tokens=1,
    max_summary_tokens=1,
    extraction="rule",
    traceback="start",
    summary_prompt=" sum",
    summary_template="{summary}",
    temperature=1,
)
EVERY_REWARD = {"credit": "value", "summary_weight": 0.5}
LEARNING = {"learning_rate": 0.01, "group_size": 8, "questions_per_step": 2, **EVERY_REWARD}


def ends_in_round_two(attempt):
    return attempt.round == 2


def write_model(folder):
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "?"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.WhitespaceSplit(), decoders.WordPiece()
    PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>").save_pretrained(folder)
    ids = {"bos_token_id": None, "eos_token_id": 0, "pad_token_id": 0}
    model = tiny_model(vocab_size=len(WORDS), num_hidden_layers=1, initializer_range=0.15, **ids)
    model.cpu().save_pretrained(folder)
    return folder


def train(model, out, *, steps, training=None, **options):
    quick = {"cold_start_epochs": 0, "rank": 4, "rows_per_pass": 64, **LEARNING}
    given = {"settings": SETTINGS, "verifier": ends_in_round_two, "held_out": 0, "progress": False}
    return train_recroll(
        model,
        options.pop("task", TASK),
        out=out,
        steps=steps,
        training=TrainingSettings(**quick | (training or {})),
        **given | options,
    )


def log_of(folder):
    state = json.loads((folder / "reinforcement/trainer_state.json").read_text())
    return [entry for entry in state["log_history"] if "reward" in entry]
