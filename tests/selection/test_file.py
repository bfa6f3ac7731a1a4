import json
from pathlib import Path

import pytest

from backtrail.nodes import Selector
from backtrail.nodes.voting.selector.model import SELECTOR_FORMAT, read_selector
from support.selecting import gcot, selector, selector_by_field

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_selector_is_the_same(tmp_path, encoding):
    path = tmp_path / "selector.json"
    selector().save(path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert Selector.load(path) == selector()


@pytest.mark.parametrize("version", range(1, SELECTOR_FORMAT + 1))
def test_a_selector_of_every_format_opens(version):
    path = SAMPLES / f"selector-{version}.json"
    if version == SELECTOR_FORMAT and not path.exists():
        selector_by_field().save(path)
        pytest.fail(f"Wrote {path.name}: commit it, and never change it after a release.")
    assert Selector.load(path).format == version


def test_a_selector_of_format_1_votes_as_it_did():
    result = gcot(selector=SAMPLES / "selector-1.json").invoke({"question": "pear?"})
    assert (result["answer"], result["probability"]) == ("2", pytest.approx(0.9945, abs=1e-4))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (b"", "not JSON"),
        (b"\x80\x04\x95\x00\x00\x00pickle", "not (text|JSON)"),
        (b"[1]", "no format number"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep"),
        pytest.param(b" " * 1_000_001, "larger than", id="large"),
        ({"format": 99}, "Upgrade backtrail"),
        ({"ranker": {"luck": 1.0}}, "'luck', which is not a feature"),
        ({"bias": float("nan")}, "bias"),
        ({"ranker": {"length": "1"}}, "ranker.length"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, change, cause):
    if isinstance(change, dict):
        change = json.dumps(selector().model_dump(mode="json") | change).encode()
    (tmp_path / "bad.json").write_bytes(change)
    with pytest.raises(ValueError, match=rf"bad\.json.*{cause}"):
        Selector.load(tmp_path / "bad.json")


def test_a_missing_file_or_another_object_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Cannot read the selector"):
        gcot(selector=tmp_path / "none.json")
    with pytest.raises(TypeError, match="must be a Selector"):
        gcot(selector=len)


@pytest.mark.parametrize(
    "model", ["org/large int8", "other/small int8", "org/small int8 @[adapter #1a]"]
)
def test_another_models_selector_is_refused_by_name(model):
    fitted = selector().model_copy(update={"model": "org/small int8"})
    with pytest.raises(ValueError, match=f"org/small int8, and this is {model.split()[0]}"):
        read_selector(fitted, model)


@pytest.mark.parametrize("model", ["org/small float32", "org/small on a server"])
def test_another_precision_is_only_a_warning(model, caplog):
    fitted = selector().model_copy(update={"model": "org/small int8"})
    assert read_selector(fitted, model) is fitted
    assert "Its probability may be off" in caplog.text
