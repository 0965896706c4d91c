"""The jobs of launch/compare, and the arguments that give Baton and its peers the same work."""

from dataclasses import dataclass, replace

from measure import get_bench_config

FULL_SHAPE_KEYS = ["layers", "width", "heads", "key_heads", "mlp_width", "vocabulary", "segment"]
FULL_SHAPE_KEYS += ["memory.tokens", "memory.key_width"]
SHORT_SHAPE_KEYS = ["layers", "width", "heads", "vocabulary", "segment", "memory.tokens"]


@dataclass(frozen=True)
class Job:
    workload: str = "small"  # A config of configs/bench/, and the peer's --workload.
    kind: str = "train"
    memory: str = "rmt"
    arch: str = ""  # Empty or 0 keeps the workload's value, as for the next three.
    shape: tuple[int, ...] = ()  # The values of FULL_SHAPE_KEYS or of SHORT_SHAPE_KEYS.
    segment_count: int = 0
    batch_size: int = 0
    uses_recipe: bool = False  # The published recipe: mixed lengths and dropout 0.1.
    is_text: bool = False
    lora_rank: int = 0
    uses_peft: bool = False  # LoRA is on all linear layers, not on qkv, and the peer uses peft.
    new_token_count: int = 0  # For the kind generate.
    step_count: int = 3
    settings: tuple[str, ...] = ()  # Config overrides, for Baton only.
    rank_count: int = 0  # If not 0, Baton runs on this many ranks, with one thread each.
    is_launch_bound: bool = True  # On a GPU, the peer is expected to be fastest with CUDA graphs.

    def get_baton_arguments(self) -> list[str]:
        keys = SHORT_SHAPE_KEYS if len(self.shape) == len(SHORT_SHAPE_KEYS) else FULL_SHAPE_KEYS
        values: dict[str, object] = {"model.memory.kind": self.memory, "model.arch": self.arch}
        values |= {f"model.{key}": size for key, size in zip(keys, self.shape, strict=False)}
        values |= {"curriculum.segments": self.segment_count, "train.batch": self.batch_size}
        values |= {"model.tuning.rank": self.lora_rank, "eval.max_answer": self.new_token_count}
        arguments = [str(get_bench_config(self.workload))]
        arguments += [f"{key}={value}" for key, value in values.items() if value]
        arguments += ["curriculum.mixed=true", "model.dropout=0.1"] if self.uses_recipe else []
        arguments += ["data.tasks=text"] if self.is_text else []
        if self.lora_rank:
            arguments += ["model.tuning.kind=lora", "model.memory.rescale=false"]
            arguments += [f"model.tuning.targets={'all' if self.uses_peft else 'qkv'}"]
        return [*arguments, "--job", self.kind, "--steps", str(self.step_count)]

    def get_peer_script(self) -> str:
        return f"{'generate' if self.kind == 'generate' else self.memory}_torch.py"

    def get_peer_arguments(self) -> list[str]:
        values = {
            "--workload": self.workload,
            "--job": self.kind,
            "--arch": self.arch,
            "--shape": ",".join(map(str, self.shape)),
            "--segments": self.segment_count,
            "--batch": self.batch_size,
            "--lora": self.lora_rank,
            "--new-tokens": self.new_token_count,
            # A peer's steps all do the same work, so it needs fewer than Baton with mixed lengths.
            "--steps": min(self.step_count, 5) if self.uses_recipe else self.step_count,
        }
        arguments = [str(word) for pair in values.items() if pair[1] for word in pair]
        arguments += ["--mixed", "--dropout", "0.1"] if self.uses_recipe else []
        arguments += ["--peft"] if self.uses_peft else []
        return arguments + (["--text"] if self.is_text else [])

    def list_peer_variants(self, compiles: bool, is_gpu: bool) -> dict[str, list[str]]:
        """Returns the flags of each tuned peer by name: the expected best, then the quickest."""
        is_rmt_script = self.get_peer_script() == "rmt_torch.py"
        flags = ["--peer", "tuned"] if is_rmt_script else []
        modes = ["graphs", "compile"] if self.is_launch_bound else ["compile", "graphs"]
        modes = [mode for mode in modes if compiles and (is_gpu or mode == "compile")]
        variants = [(mode, [*flags, f"--{mode}"]) for mode in modes]
        if self.memory == "armt":
            variants[:0] = [(f"{mode} per layer", [f"--{mode}", "--per-layer"]) for mode in modes]
        variants.insert(1, ("plain", flags))
        return dict(variants)


@dataclass(frozen=True)
class Ratio:
    """The throughput of Baton in one job divided by that in another."""

    description: str
    numerator: Job
    denominator: Job


def make_armt_job(arch: str, shape: tuple[int, ...], segment_count: int, batch_size: int) -> Job:
    return Job("small", "train", "armt", arch, shape, segment_count, batch_size)


def make_generation_job(job: Job, new_token_count: int) -> Job:
    return replace(
        job, kind="generate", memory="rmt", batch_size=1, new_token_count=new_token_count
    )


def make_long_sample_job(job: Job, segment_count: int) -> Job:
    return replace(job, kind="eval", segment_count=segment_count, batch_size=1)


SMALL = Job("small", step_count=7)
GPT2 = Job("gpt2", step_count=2)
GPT2_GPU = Job("gpt2-gpu", step_count=5)
GPT2_GPU_64 = replace(GPT2_GPU, segment_count=4, batch_size=64, is_launch_bound=False)
ODD = replace(SMALL, shape=(3, 200, 5, 5001, 101, 7), segment_count=5, batch_size=13)
ARMT_SMALL = make_armt_job("llama", (4, 128, 4, 2, 384, 4096, 64, 8, 16), 8, 32)
ARMT_ODD = make_armt_job("llama", (5, 216, 6, 3, 600, 5001, 93, 5, 11), 6, 7)
ARMT_GPT2 = make_armt_job("gpt2", (12, 768, 12, 12, 3072, 50257, 512, 10, 64), 4, 2)
ARMT_GPU_16 = replace(ARMT_GPT2, batch_size=16, step_count=5)
ARMT_GPU_64 = replace(ARMT_GPU_16, batch_size=64, is_launch_bound=False)
# The shapes of Llama 3.2 1B and of SmolLM2-360M.
ARMT_1B = make_armt_job("llama", (16, 2048, 32, 8, 8192, 128256, 1024, 32, 64), 8, 2)
ARMT_360M = make_armt_job("llama", (32, 960, 15, 5, 2560, 49152, 700, 12, 48), 6, 3)
ARMT_1B_TEXT = replace(ARMT_1B, is_text=True, is_launch_bound=False)
LORA_360M = Job(
    arch="llama",
    shape=(32, 960, 15, 5, 2560, 49152, 512, 16, 64),
    segment_count=2,
    batch_size=1,
    is_text=True,
    lora_rank=8,
    uses_peft=True,
    step_count=2,
)

JOBS = {
    "gpt2-train": GPT2,
    "gpt2-recipe": replace(GPT2, uses_recipe=True),
    "gpt2-eval": replace(GPT2, kind="eval"),
    "gpt2-text": replace(GPT2, is_text=True),
    "gpt2-lora": replace(GPT2, lora_rank=8),
    "gpt2-generate": make_generation_job(GPT2, 64),
    "small-train": SMALL,
    "small-eval": Job("small", "eval", segment_count=64),
    "small-text": replace(SMALL, is_text=True),
    "small-lora": replace(SMALL, lora_rank=8),
    "small-peft": replace(SMALL, lora_rank=8, uses_peft=True),
    "small-generate": make_generation_job(SMALL, 32),
    "odd-train": ODD,
    "odd-text": replace(ODD, is_text=True),
    "odd-lora": replace(ODD, lora_rank=5),
    "odd-generate": make_generation_job(ARMT_ODD, 41),
    "long-train": Job("small", shape=(6, 256, 16, 4096, 900, 10), segment_count=2, batch_size=2),
    "single-train": Job("small", batch_size=1, step_count=50),
    "single-eval": Job("small", "eval", segment_count=64, batch_size=1, step_count=20),
    "llama-train": replace(SMALL, arch="llama", shape=(4, 128, 4, 4, 352, 4096, 64, 8, 16)),
    "armt-small-train": ARMT_SMALL,
    "armt-small-text": replace(ARMT_SMALL, is_text=True),
    "armt-small-lora": replace(ARMT_SMALL, lora_rank=8),
    "armt-small-read": make_long_sample_job(ARMT_SMALL, 512),
    "armt-odd-train": ARMT_ODD,
    "armt-gpt2-train": ARMT_GPT2,
    "armt-gpt2-read": make_long_sample_job(ARMT_GPT2, 16),
    "llama-360m-peft": LORA_360M,
    # The remaining jobs are sized for a GPU.
    "gpt2-gpu-recipe": replace(GPT2_GPU, uses_recipe=True, batch_size=8, step_count=20),
    "gpt2-gpu-train": GPT2_GPU,
    "gpt2-gpu-train-eager": replace(GPT2_GPU, settings=("cuda_graphs=false",)),
    "gpt2-gpu-train-64": GPT2_GPU_64,
    "gpt2-gpu-eval": replace(GPT2_GPU, kind="eval"),
    "gpt2-gpu-eval-64": replace(GPT2_GPU_64, kind="eval", segment_count=8),
    "gpt2-gpu-text": replace(GPT2_GPU, is_text=True, segment_count=8),
    "llama-360m-gpu-peft": replace(LORA_360M, segment_count=4, batch_size=8, step_count=5),
    "armt-gpu-train-16": ARMT_GPU_16,
    "armt-gpu-train-64": ARMT_GPU_64,
    "armt-360m-text": replace(ARMT_360M, is_text=True),
    "armt-1b-text": ARMT_1B_TEXT,
    "armt-1b-text-fp8": replace(ARMT_1B_TEXT, settings=("precision=fp8",)),
    "armt-1b-lora": replace(ARMT_1B_TEXT, lora_rank=8),
    "armt-1b-read": replace(make_long_sample_job(ARMT_1B, 128), step_count=2),
    "llama-1b-generate": make_generation_job(ARMT_1B, 128),
}

ONE_ARMT_SAMPLE = Job("wavefront", memory="armt", step_count=2, rank_count=1)
RATIOS = {
    f"{name}-over-rmt": Ratio("ARMT's time over RMT's", replace(job, memory="rmt"), job)
    for name, job in JOBS.items()
    if job.memory == "armt" and "-train" in name
}
RATIOS["armt-two-ranks"] = Ratio(
    "One sample's speed, 2 ranks over 1", replace(ONE_ARMT_SAMPLE, rank_count=2), ONE_ARMT_SAMPLE
)

# A group stands for its jobs and ratios. With a deadline, the earlier ones have priority.
GROUPS = {
    "gpu-table": [
        "gpt2-gpu-recipe",
        "gpt2-gpu-train",
        "armt-1b-text",
        "armt-1b-text-fp8",
        "armt-1b-read",
        "gpt2-gpu-train-64",
        "gpt2-gpu-eval-64",
        "armt-gpu-train-16",
        "armt-gpu-train-64",
        "armt-gpu-train-16-over-rmt",
        "armt-gpu-train-64-over-rmt",
    ]
}
