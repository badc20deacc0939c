# Part of scripts/setup: NVIDIA's and Intel's headers and libraries.
# shellcheck shell=bash

install_packages libze-dev
once cuda-12.9 toolkit nvidia-cuda-cupti-cu12==12.9.79 nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-nvcc-cu12==12.9.86
once cuda-13.0 toolkit nvidia-cuda-cupti==13.0.85 nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 nvidia-nvtx==13.0.85 \
  nvidia-nvml-dev==13.0.87
once cuda-13.5 toolkit nvidia-cuda-cupti==13.5.76 nvidia-cuda-runtime==13.5.76 nvidia-cuda-crt==13.5.79
if command -v micromamba >/dev/null; then
  once libcuda conda --no-deps cuda-compat-impl=595.45.04
  once level-zero conda level-zero=1.33.1
fi
