"""Tiny random models of transformers' families, and FP8 checkpoints of them made without Octile."""

import inspect
import json
import shutil

import safetensors.torch
import tokenizers
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from reference import BF16, BLOCKS, E4M3, F32, ROWS, block_amax, spread

VOCABULARY = 72
TOKENS = torch.tensor([[5, 9, 31, 17, 8, 23, 11, 40]])

# Nearly every matmul is 128 by 128, so the families share their kernels. A family takes the
# settings that its configuration has. Every token goes to both experts, so that no rounding can
# change its route.
SIZES = {
    128: "hidden_size d_model n_embd embed_dim intermediate_size ffn_dim ffn_hidden_size n_inner "
    "moe_intermediate_size shared_intermediate_size shared_expert_intermediate_size "
    "intermediate_size_mlp expert_ffn_hidden_size moe_hidden_size word_embed_proj_dim q_lora_rank "
    "moe_shared_expert_intermediate_size out_hidden_size dense_intermediate_size lru_width",
    VOCABULARY: "vocab_size vocab_size_per_layer_input",
    64: "head_dim v_head_dim kv_lora_rank linear_key_head_dim linear_value_head_dim kv_channels "
    "global_head_dim",
    40: "max_position_embeddings n_positions max_seq_len",
    32: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_dt_rank time_step_rank",
    2: "num_attention_heads n_head n_heads num_heads num_key_value_heads num_experts "
    "num_local_experts n_routed_experts moe_num_experts num_experts_per_tok moe_k moe_topk "
    "linear_num_key_heads linear_num_value_heads",
    1: "num_hidden_layers n_layer n_layers num_layers depth n_group topk_group n_shared_experts "
    "pad_token_id bos_token_id eos_token_id moe_num_shared_experts num_shared_experts",
    0: "first_k_dense_replace num_dense_layers num_nextn_predict_layers num_kv_shared_layers",
}
COMMON = {name: size for size, names in SIZES.items() for name in names.split()}


def settings_for(config_class, changes):
    taken = inspect.signature(config_class.__init__).parameters
    settings = {name: size for name, size in COMMON.items() if name in taken}
    for name, inner in config_class.sub_configs.items():
        if name in changes and changes[name] is not None:
            kind = changes[name].get("model_type")
            inner = transformers.CONFIG_MAPPING[kind] if kind else inner
            changes = changes | {name: settings_for(inner, changes[name])}
    return settings | changes


def auto_class(config):
    if hasattr(config, "vision_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def plain_load(folder, dtype=F32, **options):
    """With no GPU, transformers dequantises an FP8 checkpoint. Here it does so with one too."""
    config = transformers.AutoConfig.from_pretrained(folder)
    is_fp8 = getattr(config, "quantization_config", {}).get("quant_method") == "fp8"
    if is_fp8:
        config.quantization_config["dequantize"] = True
    model = auto_class(config).from_pretrained(folder, config=config, dtype=dtype, **options)
    # Some releases then leave a renamed tensor in its stored type.
    return model.to(dtype) if is_fp8 else model


def build(family, dtype=BF16, **changes):
    """Each matmul keeps its input's magnitude, so that a wrong one shows in the logits."""
    config_class = transformers.CONFIG_MAPPING[family]
    config = config_class(**settings_for(config_class, changes))
    model = auto_class(config).from_config(config, dtype=dtype).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() > 1 and is_matrix(parameter):
                parameter.normal_(std=128**-0.5)
            elif name.endswith(("proj.bias", "proj_bias")):
                parameter.normal_(std=0.1)
    return model


def is_matrix(tensor):
    """The embeddings, the head, the routers and the convolutions each have another size."""
    sides = tensor.shape[-2:]
    return tensor.dim() in (2, 3) and all(side % 16 == 0 and side > 16 for side in sides)


def device_of(model):
    """An offloaded model has its weights on the meta device, and moves its inputs itself."""
    return "cpu" if model.device.type == "meta" else model.device


def logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(input_ids=tokens.to(device_of(model)), use_cache=False).logits.float().cpu()


# A gradient passes the roundings of both directions, about 2.7% each, and softmax amplifies some.
GRADIENT_ERROR = 0.2


def input_gradient(model):
    """What a tuned prompt would get, for a fixed gradient of the logits."""
    embeddings = model.get_input_embeddings()(TOKENS.to(model.device)).detach().requires_grad_()
    result = model(inputs_embeds=embeddings, use_cache=False).logits
    d = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
    return torch.autograd.grad(result, embeddings, d.to(result))[0]


def distance(actual, expected):
    actual, expected = actual.detach().double().cpu(), expected.detach().double().cpu()
    return ((actual - expected).norm() / expected.norm()).item()


def rounded(x, block=ROWS, power_of_two=False):
    """The values that a dynamic cast to E4M3 leaves."""
    scale = block_amax(x.float(), block).clamp(min=1e-20) / 448
    each = spread(scale.log2().ceil().exp2() if power_of_two else scale, block, x.shape)
    return ((x / each).clamp(-448, 448).to(E4M3).float() * each).to(x.dtype)


class RoundedInputs(TorchDispatchMode):
    """Plain PyTorch's version of FP8 inference: what multiplies a weight is rounded first."""

    def __init__(self, model, **rounding):
        super().__init__()
        self.weights = {x.untyped_storage().data_ptr() for x in model.parameters() if is_matrix(x)}
        self.rounding = rounding

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.bmm):
            *others, x, weight = args
            if weight.untyped_storage().data_ptr() in self.weights:
                args = (*others, rounded(x, **self.rounding), weight)
        return op(*args, **(kwargs or {}))


def emulated(reference, tokens=TOKENS, **rounding):
    with RoundedInputs(reference, **rounding):
        return logits(reference, tokens)


def assert_within_fp8_error(model, reference, tokens=TOKENS):
    """Models amplify rounding by very different factors, so each one's is measured.

    Twice the error of rounded inputs leaves room for chance, and for one rounding of the weights.
    """
    exact = logits(reference, tokens)
    bound = 2 * distance(emulated(reference, tokens), exact)
    assert 0 < bound < 0.35
    assert distance(logits(model, tokens), exact) < bound


def read_tensors(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {key: x for file in files for key, x in safetensors.torch.load_file(file).items()}


def write_tensors(folder, tensors):
    tensors = {
        key: tensor.contiguous().clone() for key, tensor in tensors.items() if tensor is not None
    }
    for file in folder.glob("model*.safetensors*"):
        file.unlink()
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def write_tokenizer(folder):
    """Word `wN` is token N."""
    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def edit_config(folder, **changes):
    settings = read_config(folder) | changes
    kept = {name: value for name, value in settings.items() if name not in changes or value}
    (folder / "config.json").write_text(json.dumps(kept, indent=2) + "\n")


NATIVE = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}


def in_fp8(weight, block=BLOCKS, scale_dtype=F32, power_of_two=False):
    """The data, the scales and the values. Each block gets a scale of its own magnitude."""
    amax = block_amax(weight.float(), block).clamp(min=1e-6)
    scale = amax / 440 * 2 ** torch.randint(0, 4, amax.shape)
    scale = (scale.log2().ceil().exp2() if power_of_two else scale).to(scale_dtype)
    each = spread(scale.float(), block, weight.shape)
    data = (weight / each).to(E4M3)
    return data, scale, data.float() * each


def native(key, weight):
    data, scale, values = in_fp8(weight)
    return {key: data, f"{key}_scale_inv": scale}, values


def publish(model, folder, settings=NATIVE, store=native, only="", **options):
    """Writes the model with its matrices in FP8, and gives the dequantised model, in FP32."""
    model.save_pretrained(folder, **options)
    wide = shutil.copytree(folder, folder.with_name(f"{folder.name}-wide"))
    tensors = read_tensors(folder)
    values = dict(tensors)
    for key, weight in values.items():
        if is_matrix(weight) and only in key:
            stored, values[key] = store(key, weight)
            tensors |= stored
    write_tensors(folder, tensors)
    write_tensors(wide, values)
    edit_config(folder, quantization_config=settings)
    return plain_load(wide, experts_implementation="eager")


def fp8_share(model):
    """The part of its matrices' elements that take one byte."""
    matrices = list(filter(is_matrix, model.state_dict().values()))
    fp8 = sum(matrix.numel() for matrix in matrices if matrix.dtype == E4M3)
    return fp8 / sum(matrix.numel() for matrix in matrices)
