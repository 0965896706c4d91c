"""The config of a model that `baton export` wrote."""

from dataclasses import dataclass
from typing import Any

import transformers
from transformers import AutoConfig, PretrainedConfig

# config.json names this file, which does not exist, as `transformers_weights`. A backbone's own
# class then fails to load the directory, instead of returning a model with random weights.
MISSING_WEIGHTS_FILE_NAME = "load-with-trust_remote_code-or-baton-import.safetensors"


@dataclass(frozen=True)
class ModuleOptions:
    """config.json's `baton.module`: the model's settings, with every `auto` resolved.

    A segment's rows are [prefix | text | suffix], and a row's position is its index there.
    """

    kind: str  # "rmt" or "armt".
    segment_length: int
    prefix_length: int  # RMT's first copy of the memory, or ARMT's sink.
    suffix_length: int
    has_bidirectional_blocks: bool  # The prefix attends to all its rows, as does the suffix.
    has_window: bool  # Attention also reaches the previous segment's text.
    sliding_windows: list[int]  # By layer; 0 for none.
    rescales_memory: bool  # RMT only. The remaining options are ARMT's.
    layers: list[int]
    key_dim: int
    normalizes_features: bool
    has_correction: bool
    has_denominator: bool

    @property
    def suffix_start(self) -> int:
        return self.prefix_length + self.segment_length

    @property
    def row_count(self) -> int:
        return self.suffix_start + self.suffix_length


class BatonConfig(PretrainedConfig):
    """`baton` holds the backbone's config, ModuleOptions, and the settings for `baton import`."""

    model_type = "baton"
    keys_to_ignore_at_inference = ["cache", "past_key_values"]

    def __init__(self, baton: dict[str, Any] | None = None, **kwargs: Any) -> None:
        kwargs.pop("transformers_weights", None)
        self.baton = baton or {}
        super().__init__(**kwargs)

    def to_diff_dict(self) -> dict[str, Any]:
        return {**super().to_diff_dict(), "transformers_weights": MISSING_WEIGHTS_FILE_NAME}

    def make_module_options(self) -> ModuleOptions:
        return ModuleOptions(**self.baton["module"])

    def make_backbone_config(self) -> PretrainedConfig:
        """The result has no dtype, so the backbone gets the one that from_pretrained selects."""
        values = self.baton["backbone_config"]
        if "rope_parameters" in values and transformers.__version__.startswith("4."):
            raise ValueError("the backbone's rope_parameters need transformers 5 or later")
        excluded_keys = {"dtype", "torch_dtype", "auto_map"}
        return AutoConfig.for_model(**{key: values[key] for key in values.keys() - excluded_keys})
