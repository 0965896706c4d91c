# The independent implementations that tests and benchmarks compare Baton with, and the type checker.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # PyTorch 2.14 has no build for a later Python.
  - python=3.13.*
  - pytorch=2.14.*=cpu*
  - h5py=3.16.*
  - pyarrow-core=25.*
  - libparquet=25.*
  - libarrow-dataset=25.*
  - matplotlib-base=3.11.*
  - pytest=9.1.*
  - pip
  # conda-forge's builds of these can't be installed beside this Python and PyTorch.
  - pip:
      - datasets==5.3.*
      - lm-eval==0.4.*
      - mypy==2.5.*
      - peft==0.22.*
      - rouge-score==0.1.*
      - scipy==1.18.*
      - tensorboard==2.22.*
      - tokenizers==0.23.*  # transformers does not accept 1.0.
      - transformers==5.27.*
