from transformers import PreTrainedTokenizerFast


class BatonTokenizer(PreTrainedTokenizerFast):
    """Uses tokenizer.json unmodified."""
