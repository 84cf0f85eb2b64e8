"""Downloads and runs a sentence-embedding model with onnxruntime."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from mas_runtime.core.errors import SetupError, import_extra

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
_MAX_TOKENS = 256
_TOKENS_PER_BATCH = 1024
_load_lock = threading.Lock()


class LocalModel:
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        self._numpy, runtime, tokenizers = _libraries()
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        # Idle threads would otherwise spin, and take the cores from the turns.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = runtime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])
            self._tokenizer = _open_tokenizer(tokenizers, tokenizer)
        except Exception as error:  # Both libraries raise plain Exceptions.
            cause = str(error).partition("\n")[0][:200].rstrip(".")
            raise SetupError(f"the model in {tokenizer.parent} cannot be loaded ({cause}). Fetch it again.") from error
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.identity = f"onnx:{_sha256(weights)[:16]}"

    def embed(self, texts: Sequence[str]) -> list[bytes]:
        """Embeds texts in batches of equal token count. With no padding, a vector does not depend on its batch."""
        tokens = [self._tokenizer.encode(text).ids or [0] for text in texts]
        by_length = defaultdict(list)
        for index, ids in enumerate(tokens):
            by_length[len(ids)].append(index)
        vectors: dict[int, bytes] = {}
        for length, indexes in by_length.items():
            step = _TOKENS_PER_BATCH // length
            for start in range(0, len(indexes), step):
                batch = indexes[start : start + step]
                vectors.update(zip(batch, self._run([tokens[index] for index in batch]), strict=True))
        return [vectors[index] for index in range(len(texts))]

    def _run(self, tokens: list[list[int]]) -> list[bytes]:
        numpy = self._numpy
        ids = numpy.array(tokens, dtype=numpy.int64)
        known = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        try:
            output = self._session.run(None, {name: known[name] for name in self._inputs})[0]
        except Exception as error:
            raise SetupError(f"the ONNX model does not embed text ({error!r:.200}). Name another model.") from error
        pooled = (output.mean(axis=1) if output.ndim == 3 else output).astype(numpy.float32)
        return [row.tobytes() for row in pooled / numpy.linalg.norm(pooled, axis=1, keepdims=True).clip(1e-12)]


def _open_tokenizer(tokenizers: ModuleType, path: Path) -> Any:
    """Loads a tokenizer that truncates long texts and never pads, whatever its file says."""
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):  # From 1.0 on, a Tokenizer only holds the settings, and cannot encode.
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(_MAX_TOKENS)
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MAX_TOKENS)
    return tokenizer


def model_from_folder(folder: Path) -> LocalModel:
    weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    if weights is None or not (folder / _TOKENIZER).is_file():
        raise SetupError(f"{folder} holds no embedding model. It needs {_TOKENIZER}, and {' or '.join(_WEIGHTS)}.")
    with _load_lock:
        return _load_cached(weights, folder / _TOKENIZER)


def model_from_hub(repository: str, env: Mapping[str, str], notify: Callable[[str], None]) -> LocalModel:
    """Loads a model from the Hugging Face cache, and contacts the hub only if it is not there."""
    # Check for the `memory` extra first, so that no model is downloaded that cannot be run.
    _libraries()
    hub = _import_library("huggingface_hub")
    cache = env.get("HF_HUB_CACHE") or (env.get("HF_HOME") and os.path.join(env["HF_HOME"], "hub"))
    cache_option = {"cache_dir": os.path.expanduser(cache) if cache else None}
    try:
        found = [hub.try_to_load_from_cache(repository, name, **cache_option) for name in (_TOKENIZER, *_WEIGHTS)]
    except ValueError:
        raise SetupError(f"the embedder '{repository}' is neither a folder nor a hub's owner/name.") from None
    if isinstance(found[0], str) and any(isinstance(each, str) for each in found[1:]):
        return model_from_folder(Path(found[0]).parent)
    if env.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise SetupError(f"{repository} is not on this machine, and HF_HUB_OFFLINE is set. Unset it for one run.")
    notify(
        f"downloading the embedding model {repository}, once" + (" (90 MB)." if repository == DEFAULT_MODEL else ".")
    )
    hub.utils.disable_progress_bars()
    access = {"token": env.get("HF_TOKEN") or None, "endpoint": env.get("HF_ENDPOINT") or None}
    try:
        files = hub.HfApi(**access).model_info(repository, timeout=15).siblings or ()
        weights = next((name for name in _WEIGHTS if name in [file.rfilename for file in files]), _WEIGHTS[0])
        paths = [hub.hf_hub_download(repository, name, **cache_option, **access) for name in (_TOKENIZER, weights)]
    except Exception as error:  # The hub's client lets through the errors of whichever HTTP library it uses.
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else str(error).partition("\n")[0][:200].rstrip(".")
        raise SetupError(
            f"{repository} could not be downloaded ({cause}). Check the name and the network, "
            "or set memory.embedder.model to a folder with an ONNX model."
        ) from error
    return model_from_folder(Path(paths[0]).parent)


@functools.lru_cache(maxsize=4)
def _load_cached(weights: Path, tokenizer: Path) -> LocalModel:
    return LocalModel(weights, tokenizer)


def _libraries() -> list[ModuleType]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return [_import_library(name) for name in ("numpy", "onnxruntime", "tokenizers")]


def _import_library(module: str) -> ModuleType:
    try:
        return import_extra(module, "memory", "The local embedder")
    except (ImportError, OSError) as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise SetupError(f"{module} is installed, but does not load ({cause}). Install it again.") from error


def _sha256(path: Path) -> str:
    """Returns a file's checksum. The hub's cache names files by theirs, which saves reading them."""
    if re.fullmatch("[0-9a-f]{64}", name := path.resolve().name):
        return name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
