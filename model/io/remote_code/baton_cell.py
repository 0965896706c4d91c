"""RMT and ARMT around a transformers decoder. The attribute names are those of the weight file."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, PreTrainedModel

from .baton_armt import ArmtLayer, promote_to_fp32
from .baton_step import ATTENTION_NAME, Step
from .configuration_baton import BatonConfig

RMT_STATE_KEY = ("memory", 0)
# By model_type: the backbone's module without the head, and that module's list of layers.
DECODER_NAMES = {"gpt2": ("transformer", "h"), "gpt_neox": ("gpt_neox", "layers")}
DEFAULT_DECODER_NAMES = ("model", "layers")


class BatonPreTrainedModel(PreTrainedModel):
    config_class = BatonConfig
    supports_gradient_checkpointing = True
    _no_split_modules = ["ArmtLayer"]
    _supports_sdpa = True


class MemoryCell(BatonPreTrainedModel):
    """Runs a Step: puts the memory tokens around the text, and calls the backbone `model`.

    transformers finds the backbone's tied weights only through a chain of PreTrainedModels.
    """

    def __init__(self, config: BatonConfig) -> None:
        super().__init__(config)
        self.options = options = config.make_module_options()
        self.model = AutoModelForCausalLM.from_config(
            config.make_backbone_config(), attn_implementation=ATTENTION_NAME
        )
        model_type = self.model.config.model_type
        self.decoder_name, layers_name = DECODER_NAMES.get(model_type, DEFAULT_DECODER_NAMES)
        self.memory = nn.Parameter(torch.zeros(options.suffix_length, config.hidden_size))
        if options.kind == "armt":
            if options.prefix_length > 0:
                self.sink = nn.Parameter(torch.zeros(options.prefix_length, config.hidden_size))
            layers = self.model.get_submodule(f"{self.decoder_name}.{layers_name}")
            for index, layer in enumerate(layers):
                layers[index] = ArmtLayer(layer, index, config.hidden_size, options)
        self.post_init()

    def get_input_embeddings(self) -> Any:
        return self.model.get_input_embeddings()

    def forward(self, step: Step, text_embeddings: Tensor) -> Tensor:
        """Returns the rows after the final norm. Only the input's `step.is_text` rows are used."""
        options = self.options
        memory = step.state.get(RMT_STATE_KEY, self.memory.expand(len(text_embeddings), -1, -1))
        blocks = [memory]
        if options.kind == "rmt":
            blocks = [memory, memory]
        elif options.prefix_length > 0:
            blocks = [self.sink.expand(len(memory), -1, -1), memory]
        # The index into the concatenated prefix and suffix.
        indices = step.positions - options.segment_length * (step.positions >= options.suffix_start)
        indices = indices.clamp(max=options.prefix_length + options.suffix_length - 1)
        memory_rows = torch.cat(blocks, 1)[torch.arange(len(memory))[:, None], indices]
        device = text_embeddings.device
        is_text = step.is_text.to(device)[..., None]

        output: Tensor = self.model.get_submodule(self.decoder_name)(
            inputs_embeds=text_embeddings.where(is_text, memory_rows.to(text_embeddings)),
            position_ids=step.positions.to(device),
            use_cache=False,
            baton_step=step,
        )[0]
        if ("key_values", 0) not in step.updates:
            raise ValueError("the backbone's attn_implementation must not be changed from 'baton'")
        if options.kind == "rmt" and len(step.writing_samples) > 0:
            step.write_state(RMT_STATE_KEY, memory, self.rescale_memory(step.select_suffix(output)))
        return output

    def rescale_memory(self, written: Tensor) -> Tensor:
        if not self.options.rescales_memory:
            return written
        initial_rms = promote_to_fp32(self.memory).square().mean().sqrt().to(written.device)
        return nn.functional.rms_norm(promote_to_fp32(written), written.shape[2:]) * initial_rms
