"""The peers' LoRA: Baton's model.tuning.targets=qkv in plain PyTorch, and =all through peft."""

import torch
from workload import get_blocks

ALPHA = 32  # Baton's default model.tuning.alpha.


class LoraProjection(torch.nn.Module):
    def __init__(self, base: torch.nn.Module, down: torch.nn.Linear, output_width: int) -> None:
        super().__init__()
        self.base, self.down, self.scale = base, down, ALPHA / down.out_features
        self.up = torch.nn.Linear(down.out_features, output_width, bias=False)
        torch.nn.init.zeros_(self.up.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.base(x) + self.up(self.down(x) * self.scale)


def add_lora(backbone: torch.nn.Module, rank: int) -> None:
    """Freezes the backbone, and adds LoRA to q, k and v, with one down projection of `rank`."""
    backbone.requires_grad_(False)
    width = backbone.config.hidden_size
    for block in get_blocks(backbone):
        down = torch.nn.Linear(width, rank, bias=False)
        if backbone.config.model_type == "gpt2":
            block.attn.c_attn = LoraProjection(block.attn.c_attn, down, 3 * width)
            continue
        for name in ["q_proj", "k_proj", "v_proj"]:
            base = getattr(block.self_attn, name)
            setattr(block.self_attn, name, LoraProjection(base, down, base.out_features))


def add_peft_lora(backbone: torch.nn.Module, rank: int) -> None:
    """Freezes the backbone, and adds peft's LoRA of `rank` to each linear layer of its blocks."""
    import peft  # Only this peer requires it.

    config = peft.LoraConfig(
        r=rank,
        lora_alpha=ALPHA,
        target_modules="all-linear",
        fan_in_fan_out=backbone.config.model_type == "gpt2",
    )
    peft.inject_adapter_in_model(config, backbone)
    for module in backbone.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            # By default peft converts each input to fp32, which autocast then converts back.
            module.cast_input_dtype_enabled = False
