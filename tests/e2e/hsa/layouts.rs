//! The tables of the releases that no package has, made from those of ROCr 5.2.3.

use super::*;

/// Traces `hsa_work` under a `LAYOUT` of `tests/doubles/hsa_other_release.c`.
fn trace_under(layout: &str, variables: &[&str]) -> (Scratch, String) {
    let (rocm, tool) = (
        Rocm::debian(),
        compile_as("libother_release.so", "doubles/hsa_other_release.c", &["-shared", "-fPIC"]),
    );
    let scratch = rocm.scratch(TWO_GPUS).with(("LAYOUT", layout));
    let (tools, program) = (format!("HSA_TOOLS_LIB=\"{tool}\""), rocm.program("hsa_work", &[HSA]));
    let manifest = scratch
        .trace(&[&["--all-calls", "env", &tools], variables, &[&program]].concat())
        .ok()
        .stdout;
    (scratch, manifest)
}

#[test]
fn every_layout_from_rocm_5_5_to_7_is_traced_with_packets_in_batches() {
    // ROCm 5.5, 5.6 and 5.7, 6.0, 6.1, 6.2, 7.0 and the latest that we know.
    for layout in
        ["1 1 1 51", "1 1 1 55", "2 2 2 67", "3 2 2 68", "3 2 2 70", "3 2 2 74", "3 2 2 87"]
    {
        let (scratch, manifest) = trace_under(layout, &[]);
        scratch.assert_manifest(&manifest);
        assert_eq!(scratch.table("kernels").group_sizes("correlation_id"), [1, 1, 3, 3]);
        assert_nothing_amiss(&scratch);
    }
}

#[test]
fn an_unknown_layout_is_left_alone_and_named() {
    for (layout, table) in [
        ("4 2 2 74", "root table of version 4"),
        ("3 3 2 74", "core table of version 3"),
        ("3 2 3 74", "amd table of version 3"),
        ("1 1 1 53", "amd table of version 1 and 440 bytes"),
    ] {
        let (scratch, _) = trace_under(layout, &[]);
        assert_mentions(&scratch.summary(), &["unknown layout", table]);
        assert!(scratch.table("kernels").rows.is_empty());
    }
}

#[test]
fn newer_functions_that_we_cannot_follow_still_work_and_are_named() {
    for (slot, words) in [
        (76, "hsa_amd_counted_queue_acquire"),
        (78, "hsa_amd_memory_async_batch_copy"),
        (86, "hsa_amd_queue_create"),
    ] {
        let (scratch, _) = trace_under("3 2 2 87", &[&format!("CALL_SLOT={slot}")]);
        assert_mentions(&scratch.summary(), &[words]);
    }
    let (scratch, manifest) = trace_under("3 2 2 90", &[]);
    scratch.assert_manifest(&manifest);
    assert_mentions(&scratch.summary(), &["3 functions that are newer"]);
}

#[test]
fn a_batch_may_wrap_around_the_ring() {
    let (scratch, manifest) = trace_under("3 2 2 74", &["WRAP=1"]);
    scratch.assert_manifest(&manifest);
    assert_nothing_amiss(&scratch);
}

#[test]
fn large_queues_of_rocm_7_2_are_left_alone_unless_it_is_said_to_be_patched() {
    let flawed = "BUILD=1.18.0-rocm-rel-7.2-43-fc0010cf6a";
    let (scratch, _) = trace_under("3 2 2 74", &[flawed, "SLOTS=512"]);
    assert_mentions(
        &scratch.summary(),
        &["ROCm 7.2's runtime can corrupt", "GPUPROF_HSA_PATCHED=1", "host_to_device"],
    );
    assert!(scratch.table("kernels").rows.is_empty());
    let safe: [&[&str]; 3] = [
        &[flawed, "SLOTS=256"],
        &[flawed, "SLOTS=512", "GPUPROF_HSA_PATCHED=1"],
        &["BUILD=1.18.0-rocm-rel-7.1-20", "SLOTS=512"],
    ];
    for variables in safe {
        let (scratch, manifest) = trace_under("3 2 2 74", variables);
        scratch.assert_manifest(&manifest);
    }
}
