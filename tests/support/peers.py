"""Other libraries' ways to run one of our classifiers. Each is a function from padded tokens to logits."""

from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers import optimizer

NAMES = ["input_ids", "attention_mask", "token_type_ids"]


class InTransformers(torch.nn.Module):
    """transformers' own encoder, under our classifier's pooling and head."""

    def __init__(self, name, ours):
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(
            name, num_hidden_layers=ours.layer_count, add_pooling_layer=False, dtype=torch.float32
        )
        self.head = torch.nn.Sequential(*deepcopy([ours.head.pooler, ours.head.activation, ours.head.linear]))
        self.pooling = ours.encoder.pooling
        self.eval()

    def forward(self, input_ids, attention_mask, token_type_ids):
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)[0]
        return self.logits(states, attention_mask)

    def logits(self, states, mask):
        if self.pooling == "first":
            return self.head(states[:, 0])
        weights = mask[..., None].to(states.dtype)
        return self.head((states * weights).sum(1) / weights.sum(1))


def plain(model, device):
    model = deepcopy(model).to(device.where, device.dtype)

    @torch.inference_mode()
    def answer(tokens):
        return model(*(torch.from_numpy(tokens[name]).to(device.where) for name in NAMES)).float().cpu().numpy()

    return answer


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model, options)


def onnx_runtime(model, folder, int8):
    """The usual export, with the fused attention of ONNX Runtime's own optimiser for BERT."""
    model, config, file = deepcopy(model), model.encoder.config, str(folder / "whole.onnx")
    example, axes = torch.tensor([[1, 1, 1], [1, 1, 0]]), {name: {0: "batch", 1: "tokens"} for name in NAMES}
    model.encoder.set_attn_implementation("eager")  # the pattern that the optimiser knows
    torch.onnx.export(model, (example,) * 3, file, input_names=NAMES, dynamic_axes=axes, opset_version=17, dynamo=False)
    optimised = optimizer.optimize_model(file, "bert", config.num_attention_heads, config.hidden_size)
    assert optimised.get_fused_operator_statistics()["Attention"] == config.num_hidden_layers
    optimised.save_model_to_file(file)
    if int8:
        quantize_dynamic(file, file, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    loaded = session(file)
    return lambda tokens: loaded.run(None, tokens)[0]


def ctranslate(name, model, folder, int8):
    """It has no classifier, so the head runs in NumPy, by `einsum`, which starts no threads of its own."""
    import ctranslate2

    converted = ctranslate2.converters.TransformersConverter(name).convert(str(folder / "ctranslate2"))
    encoder = ctranslate2.Encoder(
        converted, compute_type="int8" if int8 else "float32", intra_threads=torch.get_num_threads()
    )
    pooler, _, linear = ((*(weight.detach().numpy() for weight in part.parameters()),) for part in model.head)

    def answer(tokens):
        mask = tokens["attention_mask"]
        ids, types = (
            [row[:length].tolist() for row, length in zip(tokens[part], mask.sum(1), strict=True)]
            for part in ("input_ids", "token_type_ids")
        )
        said = encoder.forward_batch(ids, token_type_ids=types)
        if model.pooling == "first":
            pooled = np.array(said.pooler_output)
        else:
            weights = (mask / mask.sum(1, keepdims=True)).astype(np.float32)
            means = np.einsum("bs,bsd->bd", weights, np.array(said.last_hidden_state))
            pooled = np.tanh(np.einsum("bd,ed->be", means, pooler[0]) + pooler[1])
        return np.einsum("bd,ed->be", pooled, linear[0]) + linear[1]

    return answer
