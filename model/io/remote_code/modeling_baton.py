"""A decoder with RMT or ARMT memory, which reads an input of any length one segment at a time."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin
from transformers.modeling_outputs import CausalLMOutputWithPast

from .baton_armt import promote_to_fp32
from .baton_cache import BatonCache
from .baton_cell import BatonPreTrainedModel, MemoryCell
from .baton_step import Step
from .configuration_baton import BatonConfig

IGNORED_LABEL = -100
# The name depends on the version of transformers. forward() accepts both.
CACHE_NAME = "cache" if "cache" in CausalLMOutputWithPast.__annotations__ else "past_key_values"


def compute_loss(logits: Tensor, labels: Tensor, mask: Tensor, label_count: Any) -> Tensor:
    """Returns the summed loss over `label_count`, or the mean if that is None.

    Padding and each sample's first token have no loss.
    """
    labels = labels.masked_fill(~(mask & (mask.cumsum(1) > 1)).to(labels.device), IGNORED_LABEL)
    next_labels = nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL).to(logits.device)
    loss = nn.functional.cross_entropy(
        promote_to_fp32(logits).flatten(0, 1),
        next_labels.flatten(),
        reduction="mean" if label_count is None else "sum",
    )
    return loss if label_count is None else loss / torch.as_tensor(label_count).to(loss.device)


def refuse_unsupported_arguments(mask: Tensor, arguments: dict[str, Any]) -> None:
    for name in ["output_attentions", "output_hidden_states", "shift_labels"]:
        if arguments.get(name) is not None and arguments[name] is not False:
            raise ValueError(f"BatonForCausalLM doesn't support {name}")
    if (position_ids := arguments.get("position_ids")) is not None:
        is_adjacent = mask[:, 1:] & mask[:, :-1]
        if (is_adjacent & (position_ids.diff().to(mask.device) != 1)).any():
            raise ValueError("position_ids must be consecutive: a sample can't hold packed texts")


class BatonForCausalLM(BatonPreTrainedModel, GenerationMixin):
    _is_stateful = True  # Makes generate() refuse assisted decoding, which crops the cache.

    def __init__(self, config: BatonConfig) -> None:
        super().__init__(config)
        self.memory_cell = MemoryCell(config)
        self.post_init()

    def get_input_embeddings(self) -> Any:
        return self.memory_cell.get_input_embeddings()

    def get_output_embeddings(self) -> Any:
        return self.memory_cell.model.get_output_embeddings()

    def resize_token_embeddings(self, *args: Any, **kwargs: Any) -> Any:
        embeddings = self.memory_cell.model.resize_token_embeddings(*args, **kwargs)
        size = self.config.vocab_size = embeddings.num_embeddings
        self.config.baton["backbone_config"]["vocab_size"] = size
        self.config.baton["architecture"]["vocabulary"] = size
        self.generation_config.suppress_tokens = None  # The ids that the tokenizer lacked.
        return embeddings

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, inputs_embeds: Tensor | None = None, **kwargs: Any
    ) -> Any:
        inputs = super().prepare_inputs_for_generation(
            input_ids, inputs_embeds=inputs_embeds, **kwargs
        )
        # generate() starts with an empty DynamicCache, and continues with the one that is returned.
        if (cache := inputs.get(CACHE_NAME)) is not None and cache.get_seq_length() == 0:
            inputs[CACHE_NAME] = cache if isinstance(cache, BatonCache) else None
        return inputs

    def read_tokens(
        self, inputs: Tensor, mask: Tensor, cache: BatonCache, kept_indices: Tensor
    ) -> Tensor:
        """Advances `cache` by `inputs`, token ids or embeddings, and returns the head's inputs.

        `kept_indices`, [batch_size, kept_count], selects those among each sample's unmasked tokens.
        The outputs at earlier tokens are discarded after each segment.
        """
        samples = torch.arange(len(inputs))[:, None]
        columns = (~mask).to(torch.uint8).argsort(dim=1, stable=True)  # Of the unmasked tokens.
        total_counts, read_counts = mask.sum(1), torch.zeros_like(cache.token_counts)
        first_kept = kept_indices.amin(1, True)
        kept_rows, destinations = [], []
        while (read_counts < total_counts).any():
            step = Step(self.memory_cell.options, cache, total_counts - read_counts)
            indices = step.positions + (read_counts - step.text_starts)[:, None]
            text = inputs[samples, columns.gather(1, indices.clamp(0, mask.shape[1] - 1))]
            embeddings = text if text.is_floating_point() else self.get_input_embeddings()(text)
            output = self.memory_cell(step, embeddings)
            cache.tensors = step.state | step.updates
            cache.token_counts = cache.token_counts + step.token_counts
            read_counts += step.token_counts
            is_kept = step.is_text & (indices >= first_kept)
            if is_kept.any():
                kept_rows.append(output[is_kept])
                destinations.append((samples * mask.shape[1] + indices)[is_kept])
        cache.column_count += mask.shape[1]
        sorted_destinations, order = torch.cat(destinations).sort()
        found = torch.searchsorted(sorted_destinations, samples * mask.shape[1] + kept_indices)
        # The clamp is for a sample without tokens, whose result is arbitrary.
        return torch.cat(kept_rows)[order[found.clamp(max=len(order) - 1)]]

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        cache: Any = None,
        past_key_values: Any = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Takes the arguments of transformers' decoders.

        Masked tokens are skipped, so each sample's segments start at its own first token. The
        logits at a masked token are those of the last unmasked token before it.
        """
        inputs = inputs_embeds if input_ids is None else input_ids
        if inputs is None or (input_ids is not None and inputs_embeds is not None):
            raise ValueError("pass exactly one of input_ids and inputs_embeds")
        batch_size, length = inputs.shape[:2]
        mask = torch.ones(batch_size, length, dtype=torch.bool)
        if attention_mask is not None:
            if attention_mask.ndim != 2:
                raise ValueError(f"attention_mask has shape {attention_mask.shape}; it must be 2D")
            mask = attention_mask[:, -length:].to(mask)
        if not mask.any():
            raise ValueError(f"the input of shape {inputs.shape} has no unmasked token")
        refuse_unsupported_arguments(mask, kwargs)

        cache = past_key_values if cache is None else cache
        cache = BatonCache(batch_size) if cache is None else cache
        if not isinstance(cache, BatonCache):
            raise ValueError(f"expected the cache of an earlier call, not a {type(cache).__name__}")
        if len(cache.token_counts) != batch_size:
            raise ValueError(f"the cache has {len(cache.token_counts)} samples, not {batch_size}")

        kept_indices = (mask.cumsum(1) - 1).clamp(min=0)
        if isinstance(logits_to_keep, int):
            kept_indices = kept_indices[:, -logits_to_keep:]
        else:
            kept_indices = kept_indices[:, logits_to_keep.to(mask.device)]
        if labels is not None and kept_indices.shape != labels.shape:
            raise ValueError(
                f"labels has shape {labels.shape}, and the logits {kept_indices.shape}; "
                "labels need logits_to_keep=0"
            )
        logits = self.get_output_embeddings()(self.read_tokens(inputs, mask, cache, kept_indices))
        fields: dict[str, Any] = {"logits": logits}
        if labels is not None:
            fields["loss"] = compute_loss(logits, labels, mask, kwargs.get("num_items_in_batch"))
        if use_cache is not False:
            fields[CACHE_NAME] = cache
        output = CausalLMOutputWithPast(**fields)
        return output.to_tuple() if return_dict is False else output
