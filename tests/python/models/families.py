"""The families that the sweep covers, and what each needs beyond `tiny.COMMON`."""

LINEAR_ATTENTION = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
MAMBA = {"mamba_n_heads": 16, "mamba_d_state": 56, "mamba_chunk_size": 8}
LATENT = {"qk_rope_head_dim": 64, "qk_nope_head_dim": 64}
TWO_LAYERS = {"num_hidden_layers": 2}
QWEN_VISION = {"patch_size": 4, "num_position_embeddings": 9}
MROPE = {
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [8, 12, 12]}
}
TOWER = {"image_size": 12, "patch_size": 4}

_DENSE = (
    "apertus arcee bloom cohere2 exaone4 falcon gemma gemma2 gemma3_text glm4 gpt2 gpt_bigcode "
    "gpt_neox gptj granite llama mistral nemotron olmo2 olmo3 opt phi phi3 qwen2 qwen3 smollm3 "
    "stablelm starcoder2"
)
DENSE = {family: {} for family in _DENSE.split()}
EXPERT = {
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "ernie4_5_moe": {"moe_layer_start_index": 0},
    "glm4_moe": {},
    "gpt_oss": {},
    "granitemoe": {},
    "hunyuan_v1_moe": {},
    "jetmoe": {},
    "llama4_text": {},
    "minimax_m2": {},
    "mixtral": {},
    "olmoe": {},
    "phimoe": {},
    "qwen2_moe": {},
    "qwen3_moe": {},
}
HYBRID = {
    "bamba": TWO_LAYERS | MAMBA | {"attn_layer_indices": [1]},
    "falcon_h1": MAMBA | {"mamba_d_ssm": 256},
    "falcon_mamba": {},
    "granitemoehybrid": TWO_LAYERS | MAMBA | {"layer_types": ["mamba", "attention"]},
    "jamba": TWO_LAYERS
    | {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lfm2_moe": TWO_LAYERS | {"layer_types": ["conv", "full_attention"]},
    "mamba": {},
    "minimax": LINEAR_ATTENTION,
    "nemotron_h": {
        "layers_block_type": ["mamba", "attention", "moe"],
        "mamba_num_heads": 16,
        "mamba_head_dim": 16,
        "ssm_state_size": 56,
        "n_groups": 1,
        "chunk_size": 8,
        "use_mamba_kernels": False,
    },
    "qwen3_5_moe_text": LINEAR_ATTENTION,
    "qwen3_next": LINEAR_ATTENTION,
}
MULTIMODAL = {
    "gemma3": {
        "text_config": {"model_type": "gemma3_text"},
        "vision_config": TOWER | {"model_type": "siglip_vision_model", "vision_use_head": False},
        "mm_tokens_per_image": 1,
    },
    "llava": {
        "text_config": {"model_type": "llama"},
        "vision_config": TOWER | {"model_type": "clip_vision_model"},
        "image_token_index": 70,
        "vision_feature_layer": -1,
    },
    "mistral3": {
        "text_config": {"model_type": "mistral"},
        "vision_config": TOWER | {"model_type": "pixtral"},
        "image_token_index": 70,
    },
    "qwen2_5_vl": {"text_config": MROPE, "vision_config": {"patch_size": 4}},
    "qwen3_5": {"text_config": LINEAR_ATTENTION, "vision_config": QWEN_VISION},
    "qwen3_5_moe": {"text_config": LINEAR_ATTENTION, "vision_config": QWEN_VISION},
    "qwen3_vl_moe": {
        "text_config": MROPE,
        "vision_config": QWEN_VISION | {"deepstack_visual_indexes": []},
    },
}
FAMILIES = DENSE | EXPERT | HYBRID | MULTIMODAL
