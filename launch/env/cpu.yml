# Builds and runs Baton on CPUs.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.14.*=cpu*
  - openmpi=5.0.*
  # HDF5 2.2 can't be installed beside Arrow 25.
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
  - libparquet=25.*
  - openssl=3.*
  - gcc=16.*
  - gxx=16.*
  - cmake=4.4.*
  - ninja=1.*
  - ccache=4.*
  - pkg-config
