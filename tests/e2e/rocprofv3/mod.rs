//! `--agent-index`, `--schema rocprofv3` and `--import-counters`.
