"""Downloads a SmolLM2 model and writes it as a Q8_0 GGUF file, without torch. Usage: to_gguf.py REPOSITORY OUTPUT"""

import json
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download


def describe(writer, config, tokenizer):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {added["content"] for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def tensors(path):
    """The bfloat16 tensors of a safetensors file, as float32."""
    raw = np.memmap(path, np.uint8, "r")
    start = 8 + int(raw[:8].view("<u8")[0])
    for name, entry in json.loads(bytes(raw[8:start])).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16"
            begin, end = entry["data_offsets"]
            halves = np.array(raw[start + begin : start + end]).view("<u2")
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def convert(folder, output):
    config, tokenizer = (json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "tokenizer"))
    writer = gguf.GGUFWriter(output, "llama")
    describe(writer, config, tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, values in tensors(folder / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the halves of a rotary head
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        theirs = names.get_name(name, try_suffixes=(".weight",))
        if values.ndim == 2:
            writer.add_tensor(theirs, gguf.quantize(values, q8), raw_dtype=q8)
        else:
            writer.add_tensor(theirs, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for file in ("config.json", "tokenizer.json", "model.safetensors"):
            hf_hub_download(sys.argv[1], file, local_dir=scratch)
        convert(Path(scratch), sys.argv[2])
