# Part of scripts/setup: AMD's runtimes, and a compiler for their code objects.
# shellcheck shell=bash

install_packages libhsa-runtime-dev libamdhip64-dev libdrm-dev clang-15 lld-15
if command -v micromamba >/dev/null; then
  once rocm-6.3 conda hip-runtime-amd=6.3.3 rocr-runtime=6.3.3
fi
