"""Turns a Llama-architecture checkpoint with SmolLM's tokenizer into GGUF, a tensor at a time and without torch."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind

from mas_runtime.core.errors import SetupError
from mas_runtime.core.messages import Json
from mas_runtime.llm.embedded.child import SendReport

CONFIG_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
USE_GGUF = "Name a repository that has GGUF files; most models have one whose name ends in -GGUF."
_BITS = {"Q4_0": 4.75, "Q8_0": 8.5, "F16": 16}
# Smaller models lose too much at four bits, and are fast enough at eight.
_FOUR_BITS_FROM = 2 * 10**9
_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


class _Tensor(NamedTuple):
    name: str
    dtype: str
    stored: np.ndarray[Any, Any]


class GgufConversion:
    """Converts one checkpoint. The constructor refuses unsupported models, before any weights are downloaded."""

    def __init__(self, repository: str, config_files: Sequence[Path], choice: str, weights_size: int) -> None:
        self._repository = repository
        self._config, self._tokenizer, self._chat = (json.loads(path.read_text("utf-8")) for path in config_files)
        self.quantisation = choice.upper() or ("Q4_0" if weights_size > _FOUR_BITS_FROM else "Q8_0")
        if obstacle := self._unsupported_reason():
            raise self._refusal(obstacle)
        if self.quantisation not in _BITS:
            raise self._refusal(f"'{choice}' is not one of {', '.join(_BITS)}")
        self.size = int(weights_size * _BITS[self.quantisation] / 16)

    def _refusal(self, cause: str) -> SetupError:
        return SetupError(f"{self._repository} has no GGUF file and cannot be converted: {cause}. {USE_GGUF}")

    def _unsupported_reason(self) -> str | None:
        config, tokenizer = self._config, self._tokenizer
        if config.get("model_type") != "llama":
            return f"its architecture is {config.get('model_type')!r}, not 'llama'"
        if config.get("rope_scaling") or "rope_theta" not in config or config.get("hidden_act", "silu") != "silu":
            return "it is a variant of Llama"
        steps = [step.get("type") for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())]
        if steps != ["Digits", "ByteLevel"] or tokenizer.get("normalizer") or tokenizer["model"].get("type") != "BPE":
            return "its tokenizer is not SmolLM's"
        return None if isinstance(self._chat.get("chat_template"), str) else "it has no chat template"

    def write(self, weights: Sequence[Path], target: Path, report: SendReport) -> None:
        writer = gguf.GGUFWriter(target, "llama")
        self._describe_model(writer)
        self._describe_tokenizer(writer)
        tensors = [tensor for path in weights for tensor in _tensors(path)]
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._config["num_hidden_layers"])
        for tensor in tensors:
            name = names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))
            if name is None or tensor.dtype not in _DTYPES:
                raise self._refusal(f"its tensor {tensor.name} ({tensor.dtype}) is of an unknown kind")
            kind = self._kind(tensor)
            shape = gguf.quant_shape_to_byte_shape(tensor.stored.shape, kind)
            writer.add_tensor_info(name, shape, np.dtype(np.uint8), math.prod(shape), raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, sum(tensor.stored.nbytes for tensor in tensors)
        for tensor in tensors:
            writer.write_tensor_data(gguf.quantize(self._values(tensor), self._kind(tensor)))
            done += tensor.stored.nbytes
            report({"stage": "Converting", "done": done, "total": total})
        writer.close()

    def _kind(self, tensor: _Tensor) -> Kind:
        if tensor.stored.ndim == 1:
            return Kind.F32
        if tensor.stored.shape[-1] % 32:
            return Kind.F16
        # The embedding table doubles as the output layer, where errors cost most.
        is_output = "embed" in tensor.name or "lm_head" in tensor.name
        return Kind.Q8_0 if is_output and self.quantisation == "Q4_0" else Kind[self.quantisation]

    def _values(self, tensor: _Tensor) -> np.ndarray[Any, Any]:
        stored = np.asarray(tensor.stored)
        values = (stored.astype(np.uint32) << 16).view(np.float32) if tensor.dtype == "BF16" else stored.astype("f4")
        if "q_proj" in tensor.name or "k_proj" in tensor.name:  # llama.cpp wants the rotary pairs interleaved.
            halves = values.reshape(-1, 2, self._head_size // 2, *values.shape[1:])
            return halves.swapaxes(1, 2).reshape(values.shape)
        return values

    @property
    def _head_size(self) -> int:
        return int(self._config.get("head_dim") or self._config["hidden_size"] // self._config["num_attention_heads"])

    def _describe_model(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        writer.add_name(self._repository)
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{self.quantisation}"])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
        writer.add_key_length(self._head_size)
        writer.add_value_length(self._head_size)
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_rope_dimension_count(self._head_size)
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    def _describe_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        model: Json = self._tokenizer["model"]
        tokens = [f"[PAD{number}]" for number in range(self._config["vocab_size"])]
        kinds = [gguf.TokenType.UNUSED] * len(tokens)
        for text, number in model["vocab"].items():
            tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
        for added in self._tokenizer["added_tokens"]:
            tokens[added["id"]] = added["content"]
            kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokens)
        writer.add_token_types(kinds)
        writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]])
        writer.add_bos_token_id(self._config["bos_token_id"])
        writer.add_eos_token_id(self._config["eos_token_id"])
        writer.add_add_bos_token(False)
        writer.add_chat_template(self._chat["chat_template"])


def _tensors(path: Path) -> Iterator[_Tensor]:
    """Reads a safetensors file, which holds the header's length, the header as JSON, and then the data."""
    raw = np.memmap(path, dtype=np.uint8, mode="r")
    data = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    for name, entry in json.loads(raw[8:data].tobytes()).items():
        if name != "__metadata__" and not name.endswith(".inv_freq"):
            start, end = entry["data_offsets"]
            stored: np.ndarray[Any, Any] = raw[data + start : data + end]
            if entry["dtype"] in _DTYPES:
                stored = stored.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
            yield _Tensor(name, entry["dtype"], stored)
