"""A GGUF model is found by the names that llama.cpp and Ollama know it by."""

import hashlib
import json
import shutil

import pytest

from backtrail.llm_backends import TransformersBackend
from backtrail.llm_backends.local.gguf_models import names
from support.gguf_file import write_tiny
from support.models import tiny_model

COMMIT = "c" * 40


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("gguf"), tiny_model(vocab_size=261)
    write_tiny(model, folder / "whole.gguf")
    write_tiny(model, folder / "split.gguf", split_max_tensors=8)
    return folder


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    return tmp_path / "ollama"


def probs_of(name, **options):
    backend = TransformersBackend(name, device="cpu", local_files_only=True, **options)
    return [token.prob for token in backend.score([1, 2, 3], [4, 5])]


@pytest.fixture(scope="module")
def expected(files):
    return probs_of(files / "whole.gguf")


def install(store, place, *files, kind="model"):
    """Lays files out as `ollama pull` does, and returns the manifest."""
    manifest = store / "manifests" / place
    manifest.parent.mkdir(parents=True)
    (store / "blobs").mkdir(exist_ok=True)
    layers = [{"mediaType": "application/vnd.ollama.image.license", "digest": "sha256:" + "0" * 64}]
    for file in files:
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        shutil.copy(file, store / "blobs" / f"sha256-{digest}")
        layers += [
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
        ]
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))
    return manifest


@pytest.mark.parametrize("part", [1, 3])
def test_any_part_names_a_split_model(files, expected, part):
    assert probs_of(files / f"split-0000{part}-of-00003.gguf") == expected


def test_a_missing_part_is_named(files, tmp_path):
    first = shutil.copy(files / "split-00001-of-00003.gguf", tmp_path)
    with pytest.raises(ValueError, match=r"split-00002-of-00003\.gguf.*no such file"):
        probs_of(first)
    with pytest.raises(ValueError, match="has 3 parts, and 1 were found"):
        probs_of(shutil.copy(first, tmp_path / "renamed.gguf"))


@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("registry.ollama.ai/library/granite4/350m", "granite4:350m"),
        ("registry.ollama.ai/library/granite3.3/latest", "granite3.3"),
        ("registry.ollama.ai/me/tuned/q4_K_M", "Me/tuned:Q4_k_m"),
        ("hf.co/owner/Tiny-GGUF/Q4_K_M", "hf.co/owner/Tiny-GGUF:Q4_K_M"),
    ],
)
def test_an_ollama_model_by_its_name_or_its_blob(files, store, expected, place, name):
    install(store, place, files / "whole.gguf")
    [blob] = (store / "blobs").iterdir()
    assert probs_of(name) == expected
    by_name, by_path = (TransformersBackend(one, local_files_only=True) for one in (name, blob))
    assert by_name.model_identity() == by_path.model_identity()


def test_an_ollama_model_without_a_chat_template_is_warned_of(files, store, tmp_path, caplog):
    bare = tmp_path / "bare.gguf"
    bare.write_bytes((files / "whole.gguf").read_bytes().replace(b".chat_temp", b".some_temp"))
    for tag, file in [("whole", files / "whole.gguf"), ("bare", bare)]:
        install(store, f"registry.ollama.ai/library/{tag}/1b", file)
        TransformersBackend(f"{tag}:1b").load_tokenizer()
        assert ("has no chat template" in caplog.text) == (tag == "bare")


def test_an_ollama_model_in_parts(files, store, expected):
    install(store, "registry.ollama.ai/library/big/1t", *sorted(files.glob("split-*")))
    assert probs_of("big:1t") == expected


@pytest.mark.parametrize(
    ("kind", "change", "cause"),
    [
        ("adapter", str, "has a GGUF adapter"),
        ("tensor", str, "has no GGUF file"),
        ("model", lambda text: text[:-5], "not a JSON list of layers"),
        ("model", lambda text: '{"layers": [3]}', "not a JSON list of layers"),
        ("model", lambda text: text.replace("sha256:", "../"), "is missing. Pull it again"),
    ],
)
def test_an_ollama_model_that_cannot_be_used(files, store, kind, change, cause):
    manifest = install(store, "registry.ollama.ai/library/a/b", files / "whole.gguf", kind=kind)
    manifest.write_text(change(manifest.read_text()))
    with pytest.raises(ValueError, match=f"Ollama's model 'a:b'.*{cause}"):
        probs_of("a:b")
    with pytest.raises(ValueError, match=r"Ollama has no such model in .*OLLAMA_MODELS"):
        probs_of("a:c")


@pytest.fixture
def cache(files, tmp_path):
    """The hub's cache, after some downloads from owner/tiny."""
    repository = tmp_path / "hub" / "models--owner--tiny"
    snapshot = repository / "snapshots" / COMMIT
    (snapshot / "Q8_0").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    for name in ["t-Q4_K_M", "t-UD-Q4_K_M", "t.BF16", "mmproj-F16", "a-Q2_K", "bb-Q2_K"]:
        shutil.copy(files / "whole.gguf", snapshot / f"{name}.gguf")
    for part in files.glob("split-*"):
        shutil.copy(part, snapshot / "Q8_0")
    return tmp_path / "hub"


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("owner/tiny:q4_k_m", "t-Q4_K_M.gguf"),
        ("hf.co/owner/tiny:UD-Q4_K_M", "t-UD-Q4_K_M.gguf"),
        ("owner/tiny:Q8_0", "Q8_0/split-00001-of-00003.gguf"),
        ("owner/tiny/t.BF16.gguf", "t.BF16.gguf"),
    ],
)
def test_a_repositorys_file_by_its_tag(cache, expected, name, file):
    backend = TransformersBackend(name, device="cpu", cache_dir=cache, local_files_only=True)
    assert backend.model_identity() == f"owner/tiny/{file} float32 @[revision {COMMIT}]"
    assert probs_of(name, cache_dir=cache) == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("owner/tiny:F16", r"no GGUF files with the tag 'F16'.*t\.BF16\.gguf"),
        ("owner/tiny:Q4_K", "no GGUF files with the tag"),
        ("owner/tiny:Q2_K", r"2 GGUF files.*\['a-Q2_K\.gguf', 'bb-Q2_K\.gguf'\]"),
        ("owner/other:Q4_K_M", "Ollama has no such model.*repository is out of reach"),
    ],
)
def test_a_tag_that_names_no_one_file(cache, name, cause):
    with pytest.raises(ValueError, match=cause):
        probs_of(name, cache_dir=cache)


def test_the_hub_is_asked_first_and_the_cache_when_it_is_away(cache, monkeypatch):
    replies = iter([["t-Q6_K.gguf"]])  # and then it raises
    monkeypatch.setattr(names, "list_repo_files", lambda *_, **__: next(replies))
    assert names._listing("owner/tiny", {"cache_dir": cache}) == ["t-Q6_K.gguf"]
    assert "t-Q4_K_M.gguf" in names._listing("owner/tiny", {"cache_dir": cache})
