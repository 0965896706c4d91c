"""PyTorch function modes for comparisons with transformers."""

import torch


class Fp64Mode(torch.overrides.TorchFunctionMode):
    """Widens what transformers computes in fp32 whatever the weights are: norms and RoPE."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        def widen(argument):
            return torch.float64 if argument is torch.float32 else argument

        if function is torch.Tensor.float:
            function = torch.Tensor.double
        return function(*map(widen, args), **{k: widen(v) for k, v in (kwargs or {}).items()})
