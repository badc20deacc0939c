//! `gpuprof-info`, event sets, and the counter sources of each vendor.
