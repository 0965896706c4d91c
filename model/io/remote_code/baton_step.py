"""One call of the backbone, in which each sample advances within its own current segment."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from .baton_cache import BatonCache, StateTensors
from .configuration_baton import ModuleOptions

ATTENTION_NAME = "baton"


class Step:
    """Runs the rows [start, end) of each sample's segment, padded to the longest such range.

    A segment's first step includes its prefix, and the step that completes its text includes its
    suffix. With 1 prefix row (P), 4 text rows and 2 suffix rows (S):

        position                        0 1 2 3 4 5 6
        0 tokens read, 3 available      P t t t            start 0, end 4
        3 tokens read, 9 available              t S S      start 4, end 7: writes the memory

    `state` is never modified, so that gradient checkpointing can repeat a layer. The attention
    function and the memory put changed tensors into `updates`. Index tensors are on the default
    device, normally the CPU, so that no branch waits for a GPU.
    """

    def __init__(self, options: ModuleOptions, cache: BatonCache, available_counts: Tensor) -> None:
        self.options = options
        self.state = cache.tensors
        self.updates: StateTensors = {}
        self.is_grad_enabled = torch.is_grad_enabled()
        self.has_previous_segment = cache.token_counts >= options.segment_length

        cached_counts = cache.token_counts % options.segment_length
        self.token_counts = torch.minimum(available_counts, options.segment_length - cached_counts)
        self.text_starts = options.prefix_length + cached_counts
        text_ends = self.text_starts + self.token_counts
        is_complete = text_ends == options.suffix_start
        self.starts = self.text_starts.where(cached_counts > 0, 0)
        ends = text_ends.where(cached_counts + self.token_counts > 0, 0)
        ends += is_complete * options.suffix_length
        self.writing_samples = is_complete.nonzero()[:, 0]
        self.key_count = int(ends.max())

        # [batch_size, row_count]. A padding row has the position of its sample's last row.
        self.key_indices = self.starts[:, None] + torch.arange(int((ends - self.starts).max()))
        self.positions = torch.minimum(self.key_indices, (ends[:, None] - 1).clamp(min=0))
        self.is_text = (self.key_indices >= self.text_starts[:, None]) & (
            self.key_indices < text_ends[:, None]
        )
        self._masks: dict[tuple[int, torch.device], Tensor] = {}

    def select_suffix(self, x: Tensor) -> Tensor:
        """Returns the suffix rows of `writing_samples` in x, [batch_size, row_count, width]."""
        samples = self.writing_samples[:, None]
        positions = torch.arange(self.options.suffix_start, self.options.row_count)
        return x[samples, positions - self.starts[samples]]

    def write_state(self, key: tuple[str, int], previous: Tensor, written: Tensor) -> None:
        """Sets state tensor `key` to `previous`, with `written` for `writing_samples`."""
        samples = self.writing_samples.to(previous.device)
        self.updates[key] = previous.index_copy(0, samples, written.to(previous))

    def make_mask(self, sliding_window: int, window_length: int) -> Tensor:
        """Returns [batch_size, row_count, window_length + key_count], true where a row attends.

        Each row attends to a range of keys. The previous segment's keys have negative indices.
        """
        options, positions = self.options, self.positions
        is_prefix, is_suffix = positions < options.prefix_length, positions >= options.suffix_start
        sliding_window = sliding_window or window_length + options.row_count
        first, last = positions - sliding_window + 1, positions
        if options.has_bidirectional_blocks:
            # The rows of a block share the range of its last row, which includes the whole block.
            suffix_first = options.row_count - max(sliding_window, options.suffix_length)
            first = first.masked_fill(is_prefix, 0).masked_fill(is_suffix, suffix_first)
            last = last.masked_fill(is_prefix, options.prefix_length - 1)
            last = last.masked_fill(is_suffix, options.row_count - 1)
        # Text row i attends to the previous segment's rows from i on, and the suffix to all.
        window_first = (positions - options.suffix_start).masked_fill(is_suffix, -window_length)
        window_first = window_first.masked_fill(is_prefix | ~self.has_previous_segment[:, None], 0)
        keys = torch.arange(-window_length, self.key_count)
        return (keys >= torch.maximum(first, window_first)[..., None]) & (keys <= last[..., None])

    def extend_key_values(self, layer: int, new_rows: Tensor) -> Tensor:
        """Returns the window's rows, if any, then those of the current segment.

        Both tensors are [batch_size, 2 * kv_head_count, rows, head_dim]: keys, then values.
        """
        rows = new_rows
        if self.starts.any():
            cached = self.state["key_values", layer]
            padding = int(self.key_indices.max()) + 1 - cached.shape[2]
            indices = self.key_indices.to(rows.device)[:, None, :, None].expand_as(new_rows)
            rows = nn.functional.pad(cached, (0, 0, 0, padding)).scatter_(2, indices, new_rows)
            rows = rows[:, :, : self.key_count]
        self.updates["key_values", layer] = rows

        window = self.state.get(("window", layer))
        if self.options.has_window and len(self.writing_samples) > 0:
            text = rows[:, :, self.options.prefix_length : self.options.suffix_start]
            previous = torch.zeros_like(text) if window is None else window
            self.write_state(("window", layer), previous, text[self.writing_samples])
        return rows if window is None else torch.cat([window, rows], 2)

    def compute_attention(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        """Takes [batch_size, heads, row_count, head_dim], and returns the heads in dimension 2."""
        if self.is_grad_enabled and not torch.is_grad_enabled():
            raise ValueError("gradient checkpointing needs use_reentrant=False with this model")
        keys, values = self.extend_key_values(layer, torch.cat([key, value], 1)).chunk(2, 1)
        # The query heads that share a KV head become more rows, so that no key is copied.
        group_size = query.shape[1] // key.shape[1]
        sliding_window = self.options.sliding_windows[layer]
        mask_key = (sliding_window, query.device)
        if mask_key not in self._masks:
            mask = self.make_mask(sliding_window, keys.shape[2] - self.key_count)
            self._masks[mask_key] = mask.to(query.device)[:, None].repeat(1, 1, group_size, 1)
        grouped_query = query.reshape(*key.shape[:2], -1, query.shape[3])
        output = nn.functional.scaled_dot_product_attention(
            grouped_query, keys, values, self._masks[mask_key], **options
        )
        return output.reshape(query.shape).transpose(1, 2).contiguous()


def compute_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    dropout: float = 0.0,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """The backbone's attention function. transformers passes `baton_step` down to it."""
    if "baton_step" not in kwargs:
        raise ValueError("the backbone can't run without its memory; call BatonForCausalLM instead")
    output = kwargs["baton_step"].compute_attention(
        module.layer_idx, query, key, value, scale=scaling, dropout_p=dropout
    )
    return output, None


AttentionInterface.register(ATTENTION_NAME, compute_attention)
