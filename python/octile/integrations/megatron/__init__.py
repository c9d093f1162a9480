"""The layers that `octile.megatron` exports."""
