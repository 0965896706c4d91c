# Formatters and linters.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.*
  - clang-22=22.*  # For its built-in headers.
  - shellcheck=0.11.*
  - ruff=0.16.*
