"""Gated DeltaNet and Titans against token-by-token forms of their equations, in fp64."""

import os
import subprocess

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy, rms_norm, silu, softplus

# The model of logits_probe.cc, and the default layers of each memory in it.
LAYER_COUNT, HEAD_COUNT, KV_HEAD_COUNT, HEAD_DIM = 3, 4, 2, 6
DELTANET_LAYERS, TITANS_LAYERS = [0, 2], [1, 2]
HEAD_COUNTS = [HEAD_COUNT, KV_HEAD_COUNT, KV_HEAD_COUNT]
GROUP_SIZE = HEAD_COUNT // KV_HEAD_COUNT
SEGMENT_LENGTH = 19  # Two chunks, of which the second is partial.


def select_weights(weights, prefix):
    return {n.removeprefix(prefix): w for n, w in weights.items() if n.startswith(prefix)}


def normalize_l2(x, epsilon=1e-6):
    return x / (x.square().sum(-1, keepdim=True) + epsilon).sqrt()


def normalize_rms(x, weight):
    return rms_norm(x, x.shape[-1:], weight, 1e-6)


class GatedDeltaNet:
    """The recurrence of Yang et al. (2024), which is independent of the segments."""

    def __init__(self, weights):
        self.weights = weights
        self.matrices = torch.zeros(KV_HEAD_COUNT, HEAD_DIM, HEAD_DIM).double()
        self.window = torch.zeros_like(weights["conv.weight"])

    def mix_token(self, x, qkv):
        weights = self.weights
        q, k, v = qkv.view(-1, HEAD_DIM).split(HEAD_COUNTS)
        row = torch.cat([q + k.repeat_interleave(GROUP_SIZE, 0), k, v])
        previous_k = self.window[-1].view(-1, HEAD_DIM).split(HEAD_COUNTS)[1]
        self.window = torch.cat([self.window[1:], row.view(1, -1)])
        convolved = (self.window * weights["conv.weight"]).sum(0).view(-1, HEAD_DIM)
        convolved = convolved + torch.cat([row[:HEAD_COUNT], previous_k, v])
        q, k, v = silu(convolved)[..., None].split(HEAD_COUNTS)
        q, k = normalize_l2(q.mT).mT, normalize_l2(k.mT).mT
        beta, rate = (weights["gates.weight"] @ x + weights["gates.bias"]).chunk(2)
        beta = beta.sigmoid().view(-1, 1, 1)
        rate = softplus(rate + torch.tensor([-9, -4])) * weights["log_decay_scale"].exp()
        transition = (-rate).exp().view(-1, 1, 1) * (torch.eye(HEAD_DIM) - beta * k @ k.mT)
        self.matrices = self.matrices @ transition + beta * v @ k.mT
        output = (self.matrices.repeat_interleave(GROUP_SIZE, 0) @ q)[..., 0]
        gate = silu(weights["output_gate.weight"] @ x)
        return normalize_rms(output, weights["norm.weight"]).flatten() * gate


class Titans:
    """The update of Behrouz et al. (2024), with each token's gradient in closed form."""

    def __init__(self, weights):
        self.weights = weights
        self.initial = self.mlp = torch.stack([weights["initial_in"], weights["initial_out"]])
        self.momentum = torch.zeros_like(self.mlp)
        self.rows = []

    def project(self, name, x):
        normed = normalize_l2(x) * len(x) ** 0.5
        return (self.weights[f"{name}.weight"] @ normed).view(HEAD_COUNT, 1, -1)

    def run_mlp(self, x):
        key = normalize_l2(self.project("key", x))
        preactivation = key @ self.mlp[0].mT
        hidden = normalize_l2(silu(preactivation))
        return key, preactivation, hidden, hidden @ self.mlp[1]

    def read_token(self, x):
        self.rows.append(x)
        read = normalize_l2(self.run_mlp(x)[-1], 1e-4) * HEAD_DIM**0.5
        return x + self.weights["output.weight"] @ read.flatten()

    def compute_gradient(self, key_row, value_row):
        key, z, hidden, prediction = self.run_mlp(key_row)
        output_grad = 2 * (prediction - normalize_l2(self.project("value", value_row)))
        hidden_grad = output_grad @ self.mlp[1].mT
        norm = (silu(z).square().sum(-1, keepdim=True) + 1e-6).sqrt()
        silu_grad = (hidden_grad - (hidden_grad @ hidden.mT) * hidden) / norm
        z_grad = silu_grad * z.sigmoid() * (1 + z * (1 - z.sigmoid()))
        return torch.stack([z_grad.mT @ key, hidden.mT @ output_grad])

    def finish_segment(self):
        rows, self.rows = self.rows, []
        step, momentum, forget = torch.stack([self.project("gates", x) for x in rows]).chunk(3, -1)
        step_sizes = 0.5 * step.sigmoid() / (1 + step[1:].sigmoid().sum(0))
        self.momentum = (momentum.mean(0) - 1).sigmoid() * self.momentum
        for t in range(1, len(rows)):
            gradient = self.compute_gradient(rows[t - 1], rows[t])
            self.momentum = self.momentum - step_sizes[t] * gradient
        forgetting = (-forget.mean(0) - 5).sigmoid()
        self.mlp = (1 - forgetting) * self.mlp + forgetting * self.initial + self.momentum


def attend(qkv):
    q, k, v = qkv.unflatten(1, (-1, HEAD_DIM)).transpose(0, 1).split(HEAD_COUNTS)
    frequencies = 1e4 ** -(torch.arange(0, HEAD_DIM, 2).double() / HEAD_DIM)
    rotations = (1j * torch.arange(len(qkv))[:, None] * frequencies).exp()
    q, k = (torch.view_as_real(torch.complex(*x.chunk(2, -1)) * rotations) for x in (q, k))
    output = torch.nn.functional.scaled_dot_product_attention(
        q.flatten(2), k.flatten(2), v, is_causal=True, enable_gqa=True
    )
    return output.transpose(0, 1).flatten(1)


def run_block(weights, x, deltanet, titans):
    if titans:
        x = torch.stack([titans.read_token(row) for row in x])
        titans.finish_segment()
    normed = normalize_rms(x, weights["attention_norm.weight"])
    qkv = normed @ weights["qkv.weight"].T
    mixed = torch.stack(list(map(deltanet.mix_token, normed, qkv))) if deltanet else attend(qkv)
    x = x + mixed @ weights["attention_out.weight"].T
    normed = normalize_rms(x, weights["mlp_norm.weight"])
    gate, up = (normed @ weights["mlp_in.weight"].T).chunk(2, 1)
    return x + (silu(gate) * up) @ weights["mlp_out.weight"].T


def compute_logits(weights, kinds, ids):
    def make_memories(memory_class, name, layers):
        return {
            layer: memory_class(select_weights(weights, f"memory.layers.{layer}.{name}."))
            for layer in layers
            if name in kinds
        }

    deltanets = make_memories(GatedDeltaNet, "deltanet", DELTANET_LAYERS)
    titans = make_memories(Titans, "titans", TITANS_LAYERS)
    embeddings = weights["tokens.weight"]
    memory = weights["memory.initial"] if "rmt" in kinds else embeddings[:0]
    logits = []
    for text in embeddings[ids].split(SEGMENT_LENGTH):
        x = torch.cat([memory, text, memory])
        for layer in range(LAYER_COUNT):
            block = select_weights(weights, f"layers.{layer}.")
            x = run_block(block, x, deltanets.get(layer), titans.get(layer))
        x = normalize_rms(x, weights["final_norm.weight"])
        _, text_output, memory = x.split([len(memory), len(text), len(memory)])
        logits.append(text_output @ weights.get("head.weight", embeddings).T)
    return torch.cat(logits)


@pytest.mark.parametrize("kinds", ["gated_deltanet", "titans", "titans,rmt,gated_deltanet"])
def test_logits_and_gradients(kinds, tmp_path):
    ids = torch.randint(50, (3 * SEGMENT_LENGTH + 2,), generator=torch.Generator().manual_seed(0))
    path = tmp_path / "results.safetensors"
    arguments = ["--random", path, SEGMENT_LENGTH, kinds, *ids.tolist()]
    subprocess.run([os.environ["BATON_PROBE"], *map(str, arguments)], check=True)
    tensors = load_file(path)
    gradients = select_weights(tensors, "grad.")
    weights = {name: tensors[name].requires_grad_() for name in gradients}

    logits = compute_logits(weights, kinds, ids)
    cross_entropy(logits[:-1], ids[1:], reduction="sum").backward()
    assert (tensors["logits"] - logits).abs().max() < 1e-10
    for name, actual in gradients.items():
        expected = weights[name].grad
        assert (actual - expected).norm() < 1e-10 * expected.norm(), name
