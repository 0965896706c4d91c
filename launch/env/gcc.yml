# The compiler of the CUDA configuration's .cc files. Its libraries are those of cuda.yml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc=16.*
  - gxx=16.*
