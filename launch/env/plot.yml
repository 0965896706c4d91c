# What `baton report` embeds at build time, for every preset. Nothing here is needed at run time.
# It is a separate environment because vega-lite-cli installs Node.js, which Baton doesn't use.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - vega-lite-cli=6.1.*  # Has the minified bundles of both Vega and Vega-Lite.
  - quickjs=2025.09.13
