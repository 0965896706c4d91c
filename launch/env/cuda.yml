# Builds and runs Baton on NVIDIA GPUs (driver for CUDA 13.0 or later).
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.*=cuda130*
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - libcufft-dev
  - libcufile-dev
  - libcurand-dev
  - libcusolver-dev
  - libcusparse-dev
  - libcudnn-dev=9.20.*
  - nccl=2.*
  - openmpi=5.0.*
  # HDF5 2.2 can't be installed beside Arrow 24.
  - hdf5=2.1.*=nompi*
  - highfive=3.3.*
  - yaml-cpp=0.8.*
  - gtest=1.18.*
  - cli11=2.7.*
  - nlohmann_json=3.12.*
  - glog=0.7.*
  - libcrc32c=1.1.*
  - pcre2=10.47.*
  - libutf8proc=2.11.*
  - libhwy=1.4.*
  - onednn=3.13.*=omp*
  - libcurl=8.*
  - libzip=1.*
  - libarchive=3.8.*
  - zlib=1.*
  - zstd=1.5.*
  - simdjson=4.6.*
  # Arrow 25 needs a later Abseil than this LibTorch.
  - libparquet=24.*
  - openssl=3.*
  # nvcc's host compiler. nvcc 13.0 can't be installed beside GCC 16, which is in gcc.yml.
  - gcc=15.*
  - gxx=15.*
  - cmake=4.4.*
  - ninja=1.*
  - ccache=4.*
  - pkg-config
  # Only to install the headers of cuDNN's C++ frontend, which conda-forge doesn't package.
  - python=3.13.*
  - pip
  - pip:
      - nvidia-cudnn-frontend==1.36.*
