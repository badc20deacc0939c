//! The APIs through which programs name stretches of their own time.

mod nvtx;
