# Part of scripts/setup: the launchers, engines and browser that read what the analyzer writes.
# shellcheck shell=bash

npm_packages() {
  npm install --silent --no-audit --no-fund --prefix "$@"
}

install_packages chromium fonts-dejavu-core libopenmpi-dev openmpi-bin time
command -v npm >/dev/null || install_packages npm
once engines python_environment 'dask[dataframe,distributed]==2026.11.0' duckdb==2.0.1
once browser npm_packages playwright-core@1.66.1 typescript@7.1.2 uplot@1.6.32
