# The conda package for CPUs: rattler-build build --recipe launch/package/recipe.yaml
# Its libraries are those of launch/env/cpu.yml and plot.yml. A test checks them and the version.
package:
  name: baton
  version: 0.6.0

source:
  path: ../..

build:
  script:
    - cmake -S . -B package-build -G Ninja $CMAKE_ARGS -DBATON_TESTS=OFF -DBATON_PLOT_PREFIX="$BUILD_PREFIX"
    - cmake --build package-build --parallel "$CPU_COUNT"
    - cmake --install package-build --prefix "$PREFIX"

requirements:
  build:
    - gxx_linux-64 16.*
    - cmake 4.4.*
    - ninja 1.*
    - pkg-config
    # Only its JavaScript is used, so it needn't be compatible with the libraries below.
    - vega-lite-cli 6.1.*
  host:
    - libtorch 2.14.* cpu*
    - openmpi 5.0.*
    - hdf5 2.1.* nompi*
    - highfive 3.3.*
    - yaml-cpp 0.8.*
    - cli11 2.7.*
    - nlohmann_json 3.12.*
    - glog 0.7.*
    - libcrc32c 1.1.*
    - pcre2 10.47.*
    - libutf8proc 2.11.*
    - libhwy 1.4.*
    - onednn 3.13.* omp*
    - libcurl 8.*
    - libzip 1.*
    - libarchive 3.8.*
    - zlib 1.*
    - zstd 1.5.*
    - simdjson 4.6.*
    - libparquet 25.*
    - openssl 3.*
    - quickjs 2025.09.13
  run:
    - libtorch * cpu*
    - onednn * omp*
    # Headers, for projects that link Baton.
    - glog 0.7.*
    - highfive 3.3.*
    - nlohmann_json 3.12.*

tests:
  - script:
      - baton doctor
      - test -f "$PREFIX/share/baton/THIRD_PARTY_NOTICES.txt"

about:
  summary: Trains memory-augmented transformers on very long sequences
