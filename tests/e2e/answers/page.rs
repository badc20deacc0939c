//! `--html`, in headless Chromium.

use serde_json::{Value, json};

use super::*;

fn browse(scratch: &Scratch) -> Value {
    let mut command = scratch.command(&["node", &source("tests/programs/browse.js"), "out.html"]);
    let seen: Value = serde_json::from_str(
        &finish(command.env("NODE_PATH", tools().join("browser/node_modules"))).ok().stdout,
    )
    .unwrap();
    assert_eq!((&seen["errors"], &seen["requests"]), (&json!([]), &json!([])));
    assert_eq!(seen["untitled_columns"], 0);
    seen
}

#[test]
fn the_page_works_offline_sorts_zooms_and_keeps_names_as_text() {
    let scratch = with_gpu_counters();
    let markup = "</script><img src=x onerror=alert(1)><!--";
    let program =
        "RANK=0 \"$0\" gemm 100000 30 \"$1\" 10 50 sleep 1500000 0 gemm 100000 1 && RANK=1 \"$2\"";
    scratch
        .trace(&["sh", "-c", program, &cuda_script(), markup, &CUDA_13.program("cuda_work", &[])])
        .ok();
    scratch.analyze(&["--html"]).ok();
    let seen = browse(&scratch);
    assert_eq!(seen["findings"], json!(scratch.table("findings").project("rule")));
    assert_mentions(&seen["findings"].to_string(), &["host_work"]);
    assert_mentions(
        &seen["charts"].to_string(),
        &["busy", "operations", "allocated memory", "gpu.power_w"],
    );
    assert_eq!((&seen["first_kernel"], &seen["most_called"]), (&json!("gemm"), &json!(markup)));
    assert_eq!(seen["histograms"], scratch.table("kernel_stats").rows.len());
    assert!(seen["painted"].as_f64().unwrap() > 0.05, "{seen}");
    assert!((0.2..0.3).contains(&seen["zoomed_to"].as_f64().unwrap()), "{seen}");
}

#[test]
fn a_large_trace_with_long_names_makes_a_small_page_and_an_empty_one_says_why() {
    let scratch = CUDA_13.scratch();
    let steps = (0..600).map(|number| format!("k{number}{} 1 500", "<".repeat(1000)));
    record(&scratch, "out.bin", &steps.collect::<Vec<_>>().join(" "));
    scratch.analyze(&["--html"]).ok();
    assert!(scratch.size("out.html") < 5_000_000);
    let seen = browse(&scratch);
    assert_eq!(seen["charts"], json!(["busy"]));
    assert_mentions(seen["text"].as_str().unwrap(), &["The first 400 of 600"]);

    scratch.trace(&["true"]).ok();
    scratch.analyze(&["--html"]).ok();
    assert_mentions(browse(&scratch)["text"].as_str().unwrap(), &["No GPU work"]);
}

#[test]
fn a_device_that_is_a_cpu_shows_the_counters_of_its_process() {
    let scratch = Scratch::new();
    scratch.trace(&[&compile_as("heat", "../examples/heat.c", &["-lOpenCL"])]).ok();
    scratch.analyze(&["--html"]).ok();
    assert_mentions(&browse(&scratch)["charts"].to_string(), &["cpu.time_ns per second"]);
}
