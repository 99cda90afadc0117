"""What CUDA does otherwise than a CPU: its autocast, and attention over packed tokens."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


@cache
def _listed(*macros):
    """The operations in some lists of torch's own header."""
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    bodies = (re.search(rf"#define AT_FORALL_{macro}\(_\)((?:.*\\\n)*.*)", header)[1] for macro in macros)
    return {name for body in bodies for name in re.findall(r"_\((?:\s*\\\s*)?(?:ADD_NS\()?(\w+)", body)}


def autocast_dtype(name):
    """To which an operation's inputs are cast, if to any."""
    if not torch.is_autocast_enabled("cuda"):
        return None
    if name == "binary_cross_entropy":
        raise RuntimeError("binary_cross_entropy is unsafe to autocast (pretend GPU)")
    name = name.strip("_") if name.endswith("__") else name
    if name in _listed("LOWER_PRECISION_FP") or name == "rmatmul":
        return torch.get_autocast_dtype("cuda")
    in_fp32 = _listed("FP32", "FP32_SET_OPT_DTYPE", "DIFFERENT_REDISPATCH_SIGNATURE")
    return torch.float32 if name in in_fp32 or name in ("cross_entropy", "normalize") else None


def varlen_attention(
    capability, query, key, value, of_queries, of_keys, most_queries, most_keys, causal, scale, window, *_
):
    """With the checks of FlashAttention's `mha_varlen_fwd`. As there, rows past the last offset are never written."""
    demands = {
        "Ampere or newer": capability >= (8, 0),
        "fp16 or bf16": query.dtype == key.dtype == value.dtype != torch.float32,
        "heads of a multiple of 8": query.shape[2] % 8 == 0,
        "a contiguous last dimension": all(part.stride(-1) == 1 for part in (query, key, value)),
        "contiguous int32 offsets": all(o.dtype == torch.int32 and o.is_contiguous() for o in (of_queries, of_keys)),
        "offsets within its tensors": of_queries[-1] <= len(query) and of_keys[-1] <= len(key),
        "lengths within its maxima": of_queries.diff().max() <= most_queries and of_keys.diff().max() <= most_keys,
    }
    for demand, met in demands.items():
        if not met:
            raise RuntimeError(f"FlashAttention needs {demand} (pretend GPU)")
    output = torch.full(query.shape, torch.nan, dtype=query.dtype)
    query, key, value = (part.float().transpose(0, 1) for part in (query, key, value))
    starts = zip(of_queries.tolist(), of_keys.tolist(), strict=True)
    for (q_start, k_start), (q_end, k_end) in pairwise(starts):
        if q_end > q_start:
            parts = query[:, q_start:q_end], key[:, k_start:k_end], value[:, k_start:k_end]
            mask = torch.ones(q_end - q_start, k_end - k_start, dtype=torch.bool)
            if window[0] >= 0:  # the last query is taken for the last key
                shift = mask.shape[1] - mask.shape[0]
                mask = mask.triu(shift - window[0]).tril(shift + window[1])
            output[q_start:q_end] = scaled_dot_product_attention(*parts, mask).transpose(0, 1)
    return output, None, None
