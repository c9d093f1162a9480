"""A real model, downloaded by name and quantised as it loads."""

import torch
import transformers

import octile
import tiny
from reference import BF16, E4M3, bits

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_smollm2_predicts_as_its_bf16_self(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    tokens = torch.tensor([tokenizer.encode("The capital of France is")])
    exact = tiny.logits(transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=BF16), tokens)
    model = octile.load_fp8(NAME, device="cpu")
    assert sum(x.dtype == E4M3 for x in model.parameters()) == 7 * 30
    ours = tiny.logits(model, tokens)

    assert (
        tokenizer.decode(ours[0, -1].argmax())
        == tokenizer.decode(exact[0, -1].argmax())
        == " Paris"
    )
    log_ours, log_exact = ours[0].log_softmax(-1), exact[0].log_softmax(-1)
    divergence = (log_exact.exp() * (log_exact - log_ours)).sum(-1)
    print("Kullback-Leibler divergence at each token, in nats:", divergence.tolist())
    assert divergence.mean() < 0.05

    model.save_pretrained(tmp_path)
    assert tiny.read_config(tmp_path)["quantization_config"]["weight_block_size"] == [128, 128]
    again = octile.load_fp8(tmp_path, device="cpu").state_dict()
    assert all(torch.equal(bits(again[key]), bits(x)) for key, x in model.state_dict().items())
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert saved.chat_template == tokenizer.chat_template
    assert saved.encode("The capital of France is") == tokens[0].tolist()
