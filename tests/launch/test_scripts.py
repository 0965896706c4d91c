"""Tests a copy of the launch scripts, with stubs for the conda client and the build tools."""

import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

LAUNCH = Path(__file__).resolve().parents[2] / "launch"
TOOLS = "awk bash cat cksum cmp dirname env flock grep mkdir nproc paste readlink rm sed sort wc"
TOOLS += " sleep timeout"
STUBS = {
    "micromamba": 'echo "install ${4##*/}" >>$HOME/calls; mkdir -p "$4/conda-meta"; '
    "echo log output; exit ${CLIENT_STATUS-0}",
    "cmake": 'echo "configure $TORCH_CUDA_ARCH_LIST" >>$HOME/calls; mkdir -p "$2/build/$4"',
    "ninja": "echo log output",
    "mpirun": 'echo "$PWD|$OMPI_MCA_btl|$*"; exit ${MPIRUN_STATUS-0}',
    "nvidia-smi": 'printf "${GPUS-}"; [[ ${GPUS-} ]]',
}
H100 = "580.1, 9.0\\n"


class Host:
    def __init__(self, home):
        self.home, self.bin, self.checkout = home, home / "bin", home / "a checkout"
        shutil.copytree(LAUNCH, self.checkout / "launch")
        shutil.copy(LAUNCH.parent / "CMakePresets.json", self.checkout)
        self.bin.mkdir()
        for tool in TOOLS.split():
            (self.bin / tool).symlink_to(shutil.which(tool))
        for tool, script in STUBS.items():
            self.write_stub(tool, script)

    def write_stub(self, tool, script):
        (self.bin / tool).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (self.bin / tool).chmod(0o755)

    def run(self, command="run mpirun", **variables):
        script, *arguments = command.split()
        return subprocess.run(
            [self.checkout / "launch" / script, *arguments],
            env={"HOME": self.home, "PATH": self.bin} | variables,
            cwd=self.home,
            capture_output=True,
            text=True,
            check=False,
        )

    def pop_calls(self):
        """Returns the calls that the stubs have logged, and clears the log."""
        log = self.home / "calls"
        text = log.read_text() if log.exists() else ""
        log.unlink(missing_ok=True)
        return [line.strip() for line in text.splitlines()]


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.mark.parametrize("command", ["run baton", "test", "quickstart"])
def test_missing_conda_client_prints_install_instructions(host, command):
    (host.bin / "micromamba").unlink()
    result = host.run(command)
    assert result.returncode == 2
    assert result.stderr.count("Install micromamba") == 1


@pytest.mark.parametrize(
    ("variables", "expected_calls"),
    [
        ({}, ["install cpu", "install plot", "configure"]),
        ({"GPUS": H100 * 2}, ["install cuda", "install gcc", "install plot", "configure 9.0"]),
        ({"GPUS": "550.54.15, 9.0\\n"}, ["install cpu", "install plot", "configure"]),
        ({"GPUS": "580.1, 7.0\\n"}, ["install cpu", "install plot", "configure"]),
        ({"GPUS": H100, "BATON_ENV": "cpu"}, ["install cpu", "install plot", "configure"]),
        ({"BATON_ENV": "cuda"}, ["install cuda", "install gcc", "install plot", "configure"]),
        ({"BATON_ENV": "gpu"}, []),
    ],
)
def test_environment_selection(host, variables, expected_calls):
    assert host.run(**variables).returncode == (0 if expected_calls else 2)
    assert host.pop_calls() == expected_calls


def test_run_preserves_working_directory_stdout_and_exit_status(host):
    result = host.run("run mpirun -np 2 baton", MPIRUN_STATUS="7")
    assert (result.returncode, result.stdout) == (7, f"{host.home}|self,sm|-np 2 baton\n")


@pytest.mark.parametrize("script", ["run mpirun baton train x", "quickstart"])
@pytest.mark.parametrize(
    ("signal_number", "forwarded_signal"),
    [(signal.SIGINT, "USR1"), (signal.SIGTERM, "USR1"), (signal.SIGKILL, "TERM")],
)
def test_stop_signal_is_translated_for_mpirun(host, script, signal_number, forwarded_signal):
    host.write_stub(
        "mpirun",
        'for name in INT TERM USR1; do trap "echo $name; exit 75" $name; done\n'
        "sleep 0.3; echo ready; for _ in {1..99}; do sleep 0.05; done",
    )
    name, *arguments = script.split()
    with subprocess.Popen(
        [host.checkout / "launch" / name, *arguments],
        env={"HOME": host.home, "PATH": host.bin},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout.readline() == "ready\n"
        (os.kill if signal_number == signal.SIGKILL else os.killpg)(process.pid, signal_number)
        assert process.stdout.read() == forwarded_signal + "\n"
    assert process.returncode == (-signal_number if signal_number == signal.SIGKILL else 75)


@pytest.mark.parametrize(
    ("seconds", "status", "variables", "expected_calls"),
    [
        (99, 75, {}, ["requeue 7"]),
        (99, 75, {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}, ["requeue 7_3"]),
        (99, 0, {}, []),
        (99, 2, {}, []),
        (0, 75, {}, []),
    ],
)
def test_batch_job_requeues_only_at_its_time_limit(
    host, seconds, status, variables, expected_calls
):
    scripts = {
        "scontrol": 'echo "$*" >>$HOME/calls',
        "srun": f'[[ $* == *true ]] && exit; trap "exit {status}" USR1; '
        "sleep 0.3; kill -USR1 $PPID; for _ in {1..99}; do sleep 0.05; done",
    }
    for tool, script in scripts.items():
        host.write_stub(tool, script)
    result = host.run("baton.sbatch train x", SLURM_JOB_ID="7", SECONDS=str(seconds), **variables)
    assert (result.returncode, host.pop_calls()) == (status, expected_calls)


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({}, ""),
        ({"SLURM_CPUS_PER_GPU": "8"}, ""),
        ({"SLURM_CPUS_PER_TASK": "8"}, " --cpus-per-task 8"),
        ({"SLURM_GPUS_PER_TASK": "1"}, ""),
    ],
)
def test_batch_job_forwards_only_requested_cpus_per_task(host, variables, options):
    host.write_stub("srun", '[[ $* == *true ]] || echo "$*"')
    result = host.run("baton.sbatch train x", SLURM_JOB_ID="7", **variables)
    assert result.stdout == f"--mpi=pmix --kill-on-bad-exit{options} baton train x\n"
    assert ("--gpus-per-node" in result.stderr) == ("SLURM_GPUS_PER_TASK" in variables)


def test_conda_recipe_matches_cpu_environment():
    recipe = (LAUNCH / "package/recipe.yaml").read_text()
    specs = (LAUNCH / "env/cpu.yml").read_text() + (LAUNCH / "env/plot.yml").read_text()
    packages = re.findall(r"- (\S+=\S+)", specs)
    assert any(package.startswith("libtorch") for package in packages)
    for package in packages:
        if not package.startswith(("gtest", "gcc", "ccache")):
            requirement = package.replace("gxx", "gxx_linux-64").replace("=", " ")
            assert f"- {requirement}\n" in recipe
    version = re.search(r"Baton VERSION (\S+)", (LAUNCH.parent / "CMakeLists.txt").read_text())[1]
    assert f"version: {version}\n" in recipe


def test_concurrent_runs_install_and_configure_once(host):
    with ThreadPoolExecutor(3) as pool:
        assert all(run.returncode == 0 for run in pool.map(host.run, ["run mpirun"] * 3))
    assert host.pop_calls() == ["install cpu", "install plot", "configure"]


def test_reinstalls_after_failure_or_spec_change(host):
    assert host.run(CLIENT_STATUS="1").returncode == 2
    assert host.pop_calls() == ["install cpu"]
    host.run()
    assert host.pop_calls() == ["install cpu", "install plot", "configure"]
    for line, expected_calls in [("# A comment.", []), ("  - zlib", ["install cpu", "configure"])]:
        with (host.checkout / "launch/env/cpu.yml").open("a") as file:
            print(line, file=file)
        host.run()
        assert host.pop_calls() == expected_calls


def test_does_not_delete_user_created_environment(host):
    (host.home / "conda/envs/cpu/conda-meta").mkdir(parents=True)
    assert "wasn't created by Baton" in host.run(BATON_HOME=host.home / "conda").stderr
    assert (host.home / "conda/envs/cpu/conda-meta").exists()


@pytest.mark.parametrize(
    ("command", "variables", "transports"),
    [
        ("run mpirun --host a,b baton", {}, ""),
        ("run mpirun -H a,b baton", {}, ""),
        ("run mpirun --hostfile hosts baton", {}, ""),
        ("run mpirun baton", {"SLURM_JOB_ID": "1"}, ""),
        ("run env mpirun baton", {}, ""),
        ("run mpirun baton", {"OMPI_MCA_btl": "tcp"}, "tcp"),
    ],
)
def test_single_host_mpi_settings_are_not_applied_on_a_cluster(
    host, command, variables, transports
):
    assert host.run(command, **variables).stdout.split("|")[1] == transports


@pytest.mark.parametrize(
    ("variables", "rank_count"),
    [
        ({}, 2),
        ({"GPUS": H100}, 1),
        ({"GPUS": H100 * 8}, 2),
        ({"GPUS": H100 * 8, "CUDA_VISIBLE_DEVICES": "3"}, 1),
    ],
)
def test_quickstart_rank_count_does_not_exceed_gpu_count(host, variables, rank_count):
    host.write_stub("baton", 'echo "$*"')
    train, evaluate, report = host.run("quickstart", **variables).stdout.splitlines()
    assert report == "report runs/quickstart"
    assert f"|-np {rank_count} baton train " in train
    assert f"|-np {rank_count} baton eval " in evaluate


def test_changed_presets_reconfigure_the_build(host):
    host.run()
    host.pop_calls()
    with (host.checkout / "CMakePresets.json").open("a") as file:
        print(file=file)
    host.run()
    assert host.pop_calls() == ["configure"]


@pytest.fixture
def gpu_host(host):
    """A host with one GPU and a pack. launch/compare and CTest only log their arguments."""
    for tool in ["date", "find", "ln", "nice", "tail", "tar", "tee"]:
        (host.bin / tool).symlink_to(shutil.which(tool))
    host.write_stub(
        "python3",
        "[[ $1 == -c ]] && echo 2.11 1 /torch && exit\n"
        '[[ $* == *--dry-run ]] || echo "compare ${*:6}" | tee -a $HOME/calls',
    )
    host.write_stub("cmake", 'echo configure >>$HOME/calls; mkdir "$4"; : >"$4/build.ninja"')
    host.write_stub("ninja", 'echo "build ${*: -1}" >>$HOME/calls')
    host.write_stub("ctest", "echo test >>$HOME/calls; echo '1/1 Test #1: a ***Failed'; exit 8")
    (host.home / "prefix/lib").mkdir(parents=True)
    write_pack(host, "first")
    return host


def write_pack(host, version):
    (host.home / "prefix/version").write_text(f"@BATON_PACK@ {version}")
    subprocess.run(["tar", "-cf", "pack.tar", "prefix"], cwd=host.home, check=True)


def test_gpu_check_times_the_table_after_precompiling_even_if_a_test_fails(gpu_host):
    result = gpu_host.run("gpu-check --peer-timeout 7 pack.tar", GPUS=H100)
    *earlier_calls, benchmark = gpu_host.pop_calls()
    assert result.returncode == 1
    assert "Test #1: a ***Failed" in result.stdout and benchmark in result.stdout
    assert "gpu-table --peer-timeout 7 --deadline=" in benchmark
    assert sum("gpu-table --precompile" in call for call in earlier_calls) == 1
    assert {"build gpu_programs", "test"} < set(earlier_calls)


def test_gpu_check_rebuilds_from_scratch_only_if_the_pack_changed(gpu_host):
    def list_build_calls():
        result = gpu_host.run("gpu-check --skip-tests --skip-peers pack.tar one-job", GPUS=H100)
        assert result.returncode == 0, result.stderr
        *build_calls, benchmark = gpu_host.pop_calls()
        assert "--max-peers 0 one-job" in benchmark
        return build_calls

    assert list_build_calls() == ["configure", "build baton"]
    assert list_build_calls() == ["build baton"]
    write_pack(gpu_host, "second")
    assert list_build_calls() == ["configure", "build baton"]


@pytest.mark.parametrize("options", ["--deadline soon", "--skip-build"])
def test_gpu_check_rejects_a_bad_option(gpu_host, options):
    result = gpu_host.run(f"gpu-check {options} pack.tar")
    assert (result.returncode, gpu_host.pop_calls()) == (2, [])
    assert options.split()[0] in result.stderr
