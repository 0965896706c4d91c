# shellcheck shell=bash
# Functions shared by the scripts in launch/, .ci/ and tests/: conda environments, builds and
# mpirun's settings. Installation and builds write to standard error only.

set -euo pipefail
shopt -s inherit_errexit

source_root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
baton_home=$(readlink -m "${BATON_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/baton}")
env_root=$baton_home/envs

log_info() { printf '%s\n' "$*" >&2; }

exit_with_error() {
  log_info "error: $*"
  exit 2
}

# Prints the script's header comment and exits if the first argument is -h or --help.
handle_help_option() {
  [[ ${1-} == -h || ${1-} == --help ]] || return 0
  sed -n '2,/^[^#]/s/^# \?//p' "$0"
  exit
}

# run_with_lock LOCK_FILE COMMAND...: runs COMMAND in a subshell that holds an exclusive lock.
run_with_lock() (
  mkdir -p "$(dirname "$1")"
  exec 9>>"$1" >&2 </dev/null
  # Some cluster file systems don't support flock; COMMAND then runs without the lock.
  flock 9 || true
  "${@:2}"
)

# Prints the compute capability of each GPU that CUDA 13 and Baton's bf16 kernels support.
list_supported_gpus() {
  local gpu_table
  gpu_table=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null) ||
    return 0
  awk -F ', ' '$1 + 0 >= 580 && $2 + 0 >= 8 { print $2; next }
    { print "Not using a GPU of capability " $2 " with driver " $1 \
        ": Baton needs 8.0 and 580 or later." > "/dev/stderr" }' <<<"$gpu_table"
}

# Prints the number of supported GPUs, limited by CUDA_VISIBLE_DEVICES.
count_visible_gpus() {
  local gpu_count visible_devices
  gpu_count=$(list_supported_gpus 2>/dev/null | wc -l)
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    IFS=, read -ra visible_devices <<<"${CUDA_VISIBLE_DEVICES%%-1*}"
    ((gpu_count <= ${#visible_devices[@]})) || gpu_count=${#visible_devices[@]}
  fi
  echo "$gpu_count"
}

# Defaults TORCH_CUDA_ARCH_LIST to the compute capabilities of this host's GPUs, if it has any.
set_cuda_architectures() {
  : "${TORCH_CUDA_ARCH_LIST:=$(list_supported_gpus | sort -u | paste -sd ';')}"
  export TORCH_CUDA_ARCH_LIST
}

# Prints cpu or cuda: $BATON_ENV if it is set, otherwise cuda if the host has a supported GPU.
select_environment() {
  case ${BATON_ENV-} in
    cpu | cuda) echo "$BATON_ENV" ;;
    '') if [[ $(list_supported_gpus) ]]; then echo cuda; else echo cpu; fi ;;
    *) exit_with_error "BATON_ENV must be cpu or cuda, not '$BATON_ENV'" ;;
  esac
}

# A client that is installed as a shell function exports its executable as MAMBA_EXE or CONDA_EXE.
find_conda_client() {
  local client
  for client in micromamba "${MAMBA_EXE-}" mamba conda "${CONDA_EXE-}"; do
    type -P "$client" && return
  done
  return 1
}

# read_environment_spec NAME: prints launch/env/NAME.yml without its comment lines.
read_environment_spec() { grep -v '^ *#' "$source_root/launch/env/$1.yml"; }

# NAME.stamp is empty during the installation of NAME, and contains its spec afterwards.
install_environment() {
  local name=$1 prefix=$env_root/$1 client
  [[ -d $prefix/conda-meta ]] && cmp -s <(read_environment_spec "$name") "$prefix.stamp" && return
  client=$(find_conda_client) ||
    exit_with_error "Baton gets its compiler and libraries through a conda client, and
found none. Install micromamba (one file, no root needed) from
https://github.com/mamba-org/micromamba-releases, put it on PATH and run this again. mamba and
conda work too. To build with your own libraries instead, see docs/guides/install.md."
  if [[ -e $prefix && ! -e $prefix.stamp ]]; then
    exit_with_error "$prefix exists but wasn't created by Baton; move it, or set BATON_HOME to" \
      "another directory"
  fi
  log_info "Installing the $name environment in $prefix"
  : >"$prefix.stamp"
  rm -rf "$prefix"
  # The override lets a host without a GPU, such as a login node, install the CUDA environment.
  if [[ $name == cuda ]]; then export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-13.0}; fi
  # cuda.yml takes only headers from its pip package.
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true PIP_NO_DEPS=$([[ $name == cuda ]] && echo 1 || echo 0) \
    "$client" env create --prefix "$prefix" --file "$source_root/launch/env/$name.yml" ||
    exit_with_error "$client couldn't install launch/env/$name.yml; the next run starts over"
  read_environment_spec "$name" >"$prefix.stamp"
}

# ensure_environment NAME: installs $env_root/NAME unless it matches launch/env/NAME.yml.
ensure_environment() { run_with_lock "$env_root/$1.lock" install_environment "$1"; }

# Prints the number of parallel compile jobs: one per core, with 2 GiB of available memory for each.
count_build_jobs() {
  local core_count available_kib limit_bytes cgroup job_count
  core_count=$(env -u OMP_NUM_THREADS nproc)
  available_kib=$(awk '/^MemAvailable/ { print $2 }' /proc/meminfo)
  # A container or a batch job may have a lower limit, on its own cgroup or on an ancestor.
  cgroup=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
  while [[ $cgroup == /sys/fs/cgroup* ]]; do
    limit_bytes=$(cat "$cgroup/memory.max" 2>/dev/null) || limit_bytes=max
    if [[ $limit_bytes != max ]] && ((limit_bytes / 1024 < available_kib)); then
      available_kib=$((limit_bytes / 1024))
    fi
    cgroup=${cgroup%/*}
  done
  job_count=$((available_kib >> 21))
  job_count=$((job_count < 1 ? 1 : job_count < core_count ? job_count : core_count))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$job_count}"
}

# activate_environment NAME: selects NAME's tools for the presets of CMakePresets.json, and clears
# the compiler variables that another conda environment may have exported.
activate_environment() {
  unset CC CXX CFLAGS CPPFLAGS CXXFLAGS LDFLAGS CMAKE_PREFIX_PATH
  unset CUDACXX CUDAHOSTCXX CUDA_HOME CUDA_PATH NVCC_PREPEND_FLAGS
  export CONDA_PREFIX=$env_root/$1 PATH=$env_root/$1/bin:$PATH
  export CCACHE_DIR=${CCACHE_DIR:-$baton_home/ccache}
}

# Prints the environments that a preset needs. The first is the one to activate.
list_preset_environments() { if [[ $1 == cuda* ]]; then echo cuda gcc plot; else echo cpu plot; fi; }

configure_and_compile() {
  local preset=$1 build_directory=$source_root/build/$1 environments fingerprint options output
  shift
  read -ra environments < <(list_preset_environments "$preset")
  activate_environment "${environments[0]}"
  # Reinstalled files keep their packages' modification times, so Ninja wouldn't detect the change.
  fingerprint="$source_root $env_root $(
    cd "$env_root" && cat "${environments[@]/%/.stamp}" "$source_root/CMakePresets.json" | cksum
  )"
  [[ $(cat "$build_directory/fingerprint" 2>/dev/null) == "$fingerprint" ]] || rm -rf "$build_directory"
  if [[ ! -d $build_directory || ${BATON_CMAKE_OPTIONS-} ]]; then
    read -ra options <<<"${BATON_CMAKE_OPTIONS-}"
    if [[ $preset == cuda && ! -d $build_directory ]]; then set_cuda_architectures; fi
    cmake -S "$source_root" --preset "$preset" --log-level=WARNING "${options[@]}"
    echo "$fingerprint" >"$build_directory/fingerprint"
  fi
  # Print nothing if the build is up to date. A dry run would always report CMake's check of the
  # globs as work, so run that check first; with an absolute path for -f, Ninja doesn't repeat it.
  output=$(ninja -C "$build_directory" build.ninja) || { log_info "$output" && return 1; }
  [[ $(ninja -C "$build_directory" -f "$build_directory/build.ninja" -n "$@") == *'no work to do'* ]] ||
    ninja -C "$build_directory" -j "$(count_build_jobs)" "$@"
}

# build_targets PRESET TARGET...: installs the preset's environments if necessary, and builds the
# Ninja targets in build/PRESET.
build_targets() {
  local name
  for name in $(list_preset_environments "$1"); do ensure_environment "$name"; done
  run_with_lock "$source_root/build/$1.lock" configure_and_compile "$@"
}

# build_for_host TARGET...: sets `environment` to cpu or cuda, builds the targets with that preset,
# and puts baton and mpirun on PATH.
build_for_host() {
  environment=$(select_environment)
  build_targets "$environment" "$@"
  export PATH=$source_root/build/$environment/bin:$env_root/$environment/bin:$PATH
}

allow_mpirun_as_root() { export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1; }

# Open MPI's settings for ranks that all run on this host: the shared-memory transport without
# probing the network, oversubscription, and no core binding. Variables that are set take precedence.
configure_single_host_mpi() {
  export OMPI_MCA_pml=${OMPI_MCA_pml-ob1} OMPI_MCA_btl=${OMPI_MCA_btl-self,sm}
  # UCX, which ob1 doesn't use, would spend 0.4 s of each start-up on installing malloc hooks.
  if [[ $OMPI_MCA_pml == ob1 ]]; then export UCX_MEM_EVENTS=${UCX_MEM_EVENTS-no}; fi
  export PRTE_MCA_rmaps_default_mapping_policy=${PRTE_MCA_rmaps_default_mapping_policy-:oversubscribe}
  export PRTE_MCA_hwloc_default_binding_policy=${PRTE_MCA_hwloc_default_binding_policy-none}
}

# Succeeds if COMMAND... is mpirun or baton, outside a batch job and without a host list. Any other
# program might start ranks on other hosts.
is_single_host_command() {
  [[ ${1##*/} =~ ^(mpirun|mpiexec|baton)$ ]] || return 1
  [[ -z ${SLURM_JOB_ID-}${PBS_JOBID-}${LSB_JOBID-}${PE_HOSTFILE-}${PMIX_RANK-}${PMI_RANK-} ]] || return 1
  [[ -z ${PRTE_MCA_prte_default_hostfile-}${OMPI_MCA_orte_default_hostfile-} ]] || return 1
  [[ ! " ${*:2} " =~ \ (-H|--?(host|machinefile|rankfile|app|dvm))|hostfile|rankfile: ]]
}

# Succeeds if COMMAND... starts `baton train` or `baton sweep` through an MPI launcher.
is_mpi_training_command() {
  [[ ${1##*/} =~ ^(mpirun|mpiexec|srun)$ && " $* " =~ [\ /]baton\ (train|sweep)\  ]]
}

# Runs an MPI launcher and returns its exit status. On SIGINT and SIGTERM mpirun kills its ranks
# within a second, too soon to write a checkpoint, but it forwards SIGUSR1. So the launcher runs in
# its own process group, and receives SIGUSR1 instead of those signals.
run_with_graceful_stop() {
  local launcher_pid stop_request_time='' status=0
  set -m
  "$@" </dev/null &
  launcher_pid=$!
  set +m
  # shellcheck disable=SC2329 # The traps call it.
  request_stop() {
    stop_request_time=${stop_request_time:-$SECONDS}
    kill -USR1 "$launcher_pid" 2>/dev/null || true
  }
  trap request_stop USR1 TERM HUP
  # A second SIGINT within a second is the same Ctrl-C, delivered to the process and to its group.
  trap 'if ((SECONDS > ${stop_request_time:-SECONDS} + 1)); then kill -TERM $launcher_pid || true
    else request_stop; fi' INT
  # If this shell is killed, the reader gets end-of-file instead of a line, and ends the launcher.
  exec 8> >(trap '' INT TERM HUP USR1 && { read -r _ || kill -TERM "$launcher_pid"; })
  while kill -0 "$launcher_pid" 2>/dev/null; do wait "$launcher_pid" || true; done
  wait "$launcher_pid" || status=$?
  echo >&8
  # SIGUSR1 kills a process that hasn't installed its handler yet; it has no state to save. Report
  # that as 75 (interrupted), and SIGKILL as 76 (a rank was lost).
  if [[ $stop_request_time && $status == $((128 + $(kill -l USR1))) ]]; then status=75; fi
  if ((status == 128 + 9)); then status=76; fi
  trap - INT TERM HUP USR1
  return "$status"
}

# Prints the skipped test cases and their reasons from CTest's log, because CTest reports a test
# whose cases were all skipped as passed.
list_skipped_tests() {
  awk '/^[0-9]+\/[0-9]+ Test: / { test = $3 }
    after_skip || /^\[  SKIPPED \]|^SKIPPED/ { if (!seen[test $0]++) print "skipped in " test ": " $0 }
    { after_skip = /: Skipped$/ }' "$1/Testing/Temporary/LastTest.log"
}

# run_tests BUILD_DIRECTORY CTEST_OPTION...: runs CTest, and lists skipped cases before its summary.
run_tests() {
  ctest --test-dir "$1" --parallel 3 --output-on-failure --no-tests=error "${@:2}" | {
    local line summary=''
    while IFS= read -r line; do
      if [[ $summary || $line =~ ^[0-9]+%\ tests\ passed ]]; then
        summary+=$line$'\n'
      else
        printf '%s\n' "$line"
      fi
    done
    if [[ $summary ]]; then list_skipped_tests "$1"; fi
    printf '%s' "$summary"
  }
}

# replace_in_text_files DIRECTORY OLD NEW
replace_in_text_files() {
  local file text
  grep -rlIFZ -- "$2" "$1" | while read -rd '' file; do
    text=$(<"$file")
    printf '%s\n' "${text//"$2"/"$3"}" >"$file"
  done
}
