"""The recurrent state of a batch. Its size does not depend on the number of tokens read."""

import torch
from torch import Tensor
from transformers import Cache

# The name of a state tensor and its layer. Dimension 0 of each tensor is the batch.
StateTensors = dict[tuple[str, int], Tensor]


class BatonCache(Cache):
    """Each sample's memory, and the keys and values of its current segment.

    The model's forward() updates it in place. Use copy.deepcopy() to continue one text twice.
    """

    is_compileable = False
    is_croppable = False  # A write to the memory can't be undone.

    def __init__(self, batch_size: int) -> None:
        super().__init__(layers=[])
        self.column_count = 0  # The input's length so far, with padding.
        self.token_counts = torch.zeros(batch_size, dtype=torch.long)  # Without it.
        self.tensors: StateTensors = {}

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.column_count

    def batch_select_indices(self, indices: Tensor) -> None:
        self.token_counts = self.token_counts[indices.to(self.token_counts.device)]
        self.tensors = {key: x[indices.to(x.device)] for key, x in self.tensors.items()}

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(torch.arange(len(self.token_counts)).repeat_interleave(repeats))

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def reset(self) -> None:
        self.column_count = 0
        self.token_counts = torch.zeros_like(self.token_counts)
        self.tensors = {}

    def crop(self, *args: int, **kwargs: int) -> None:
        raise NotImplementedError("BatonCache can't be cropped: its memory is recurrent")
