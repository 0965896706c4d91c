"""Files written by PyTorch and safetensors themselves give the same tensors in C++."""

import json
import os

import pytest
import safetensors.torch
import torch

# In the order of StoredType.
TYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32]
TYPES += [torch.int16, torch.int8, torch.uint8, torch.bool]


def make_plain_tensors():
    torch.manual_seed(0)
    tensors = {str(dtype): (torch.rand(3, 2, 5) * 100).to(dtype) for dtype in TYPES}
    return tensors | {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), "ü": torch.ones(1)}


def make_views():
    base = torch.randn(300, 300)
    return {
        "tied": base,
        "twin": base,
        "transposed": base[:5, :7].T,
        "strided": base[250::7, 3::50],
        "expanded": torch.arange(4).expand(2, -1),
        "parameter": torch.nn.Parameter(base[7]),
    }


def format_tensors(tensors):
    def format_tensor(name, tensor):
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
        data = bytes(flat.view(torch.uint8).tolist()).hex()
        return f"{name};{TYPES.index(tensor.dtype)};{list(tensor.shape)};{data}\n"

    return "".join(format_tensor(*entry) for entry in sorted(tensors.items()))


def test_safetensors_are_preferred_in_a_directory(probe, tmp_path):
    safetensors.torch.save_file(
        make_plain_tensors(), tmp_path / "model.safetensors", {"note": '"' + "[" * 99}
    )
    torch.save(make_views(), tmp_path / "pytorch_model.bin")
    assert probe("weights", tmp_path).stdout == format_tensors(make_plain_tensors())


@pytest.mark.parametrize("protocol", [2, 4])
def test_torch_save(probe, tmp_path, protocol):
    tensors = make_plain_tensors() | make_views()
    torch.save(tensors, tmp_path / "pytorch_model.bin", pickle_protocol=protocol)
    assert probe("weights", tmp_path).stdout == format_tensors(tensors)


@pytest.mark.parametrize("key", ["model_state_dict", "state_dict"])
def test_training_checkpoint(probe, tmp_path, key):
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(2, 3)).sum().backward()
    optimizer.step()
    rest = {"optimizer": optimizer.state_dict(), "seed": 2**80, "loss": torch.tensor(0.5)}
    torch.save(rest | {key: model.state_dict()}, tmp_path / "step.pth")
    assert probe("weights", "step.pth").stdout == format_tensors(model.state_dict())


@pytest.mark.parametrize(
    ("name", "save"),
    [("model.safetensors", safetensors.torch.save_file), ("pytorch_model.bin", torch.save)],
)
def test_shards(probe, tmp_path, name, save):
    tensors = make_plain_tensors()
    weight_map = {key: f"part-{index % 2}" for index, key in enumerate(tensors)}
    for part in set(weight_map.values()):
        save({key: tensors[key] for key in tensors if weight_map[key] == part}, tmp_path / part)
    (tmp_path / f"{name}.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert probe("weights", tmp_path).stdout == format_tensors(tensors)


class CreatesDirectory:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({"w": torch.ones(1), "x": CreatesDirectory()}, {}, '"posix.mkdir"'),
        (torch.nn.Linear(1, 1), {}, '"torch.nn.modules.linear.Linear"'),
        ({"w": torch.ones(1)}, {"_use_new_zipfile_serialization": False}, "before PyTorch 1.6"),
        ({"w": torch.ones(1, dtype=torch.cfloat)}, {}, "ComplexFloatStorage"),
        ({"w": torch.ones(1)._neg_view()}, {}, "negated"),
        ({"net": {"w": torch.ones(1)}}, {}, "no tensors"),
    ],
)
def test_refusals(probe, tmp_path, content, options, message):
    torch.save(content, tmp_path / "file.pt", **options)
    result = probe("weights", "file.pt")
    assert result.returncode == 2
    assert "file.pt" in result.stderr and message in result.stderr
    assert not (tmp_path / "made").exists()
