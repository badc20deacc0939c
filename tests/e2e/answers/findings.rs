//! Each rule on its example in `examples/findings`, and on the repaired form of that.

use super::*;

fn example(name: &str, flags: &[&str]) -> String {
    let file = format!("../examples/findings/{name}.c");
    compile_as(&format!("findings/{name}"), &file, &[&[&*CUDA_13.include()], flags].concat())
}

fn findings(scratch: &Scratch) -> Table {
    scratch.ask("out*.bin", "select * from findings")
}

/// These programs run on the CPU, where a busy machine makes real outliers and stragglers. So they
/// may run again. The tests on the double below have no such noise.
#[track_caller]
fn run_until(scratch: &Scratch, run: impl Fn(), is_right: impl Fn(&Table) -> bool) -> Table {
    let found = (0..20).map(|_| (run(), findings(scratch)).1).find(is_right);
    found.unwrap_or_else(|| panic!("{}", scratch.shell("\"$ANALYZE\" out*.bin", &[]).stdout))
}

/// Returns the finding.
#[track_caller]
fn assert_found_and_repaired(scratch: &Scratch, rule: &str, run: impl Fn(&str)) -> Row {
    run_until(scratch, || run("repaired"), |found| found.only("rule", rule).rows.is_empty());
    let found =
        run_until(scratch, || run("as-it-is"), |found| !found.only("rule", rule).rows.is_empty());
    let stakes: Vec<i64> =
        found.project("at_stake_ns").iter().map(|time| time.parse().unwrap_or(0)).collect();
    assert!(stakes.is_sorted_by(|first, next| first >= next));
    let finding = found.only("rule", rule).rows.remove(0);
    assert!(finding.int("start_ns") < finding.int("end_ns") && !finding.text("advice").is_empty());
    finding
}

fn on_opencl(rule: &str) -> (Scratch, Row) {
    // Two queues need two threads to run side by side.
    let (scratch, program) =
        (Scratch::new().with(("POCL_MAX_PTHREAD_COUNT", "2")), example(rule, &["-lOpenCL"]));
    let finding = assert_found_and_repaired(&scratch, rule, |form| {
        drop(scratch.trace(&[&program, form]).ok())
    });
    (scratch, finding)
}

macro_rules! opencl_rules {
    ($($rule:ident: $kernel:literal, $words:literal;)*) => {$(
        #[test]
        fn $rule() {
            let (scratch, finding) = on_opencl(stringify!($rule));
            assert_eq!(finding.text("kernel"), $kernel);
            assert_mentions(finding.text("finding"), &[$words]);
            assert_mentions(&scratch.summary(), &[stringify!($rule), "See: ", "Try: "]);
        }
    )*};
}

opencl_rules! {
    launch_bound: "compute", "runs of tiny ones";
    waits: "compute", "left a device with nothing to run";
    host_work: "compute", "ran dry";
    blocking_copies: "host_to_device", "50 copies";
    small_copies: "host_to_device", "10,000 copies";
    allocation_churn: "compute", "freed 39 times";
    never_freed: "", "blocks of 1.00 MiB";
    builds_in_loop: "compute", "7 builds";
    copy_overlap: "host_to_device", "12 turns";
    communication_overlap: "all_reduce", "11 turns";
    outlier_launches: "compute", "of 20 launches";
}

#[test]
fn a_slow_step_is_named_with_its_phase_and_its_span_selects_it() {
    let (scratch, finding) = on_opencl("outlier_ranges");
    assert_eq!(finding.text("marker"), "step 7");
    assert_mentions(finding.text("finding"), &["step 7 took", "in checkpoint"]);
    let phases = scratch.table("marker_stats");
    phases.assert_counts(
        "path,depth,ranges,kernels",
        &[
            ("step #,0,10,30", 1),
            ("step #/forward,1,10,10", 1),
            ("step #/backward,1,10,20", 1),
            ("step #/checkpoint,1,10,0", 1),
        ],
    );
    let direct = "select sum(duration_ns) as device_ns, (select sum(end_ns - start_ns) from markers where name = 'backward') as total_ns \
        from kernels where marker like '%/backward'";
    assert_eq!(
        phases.only("name", "backward").project("device_ns,total_ns"),
        scratch.ask("out.bin", direct).project("device_ns,total_ns")
    );

    let summary = scratch.summary();
    let span = summary.lines().find_map(|line| line.split_once("in step 7, ")).unwrap().1;
    let selected = scratch.selected("kernels", &span.split(' ').collect::<Vec<_>>());
    assert_eq!(selected.only("marker", "step 7/backward").rows.len(), 2);
    assert!(selected.rows.len() <= 5);
}

#[test]
fn pageable_copies() {
    let (scratch, program) = (CUDA_13.scratch(), example("pageable_copies", &[&CUDA_13.libcuda()]));
    let finding = assert_found_and_repaired(&scratch, "pageable_copies", |form| {
        drop(scratch.trace(&[&program, form]).ok())
    });
    // The double copies a byte a nanosecond.
    assert_eq!(finding.int("at_stake_ns"), 20 * (4 << 20));
}

#[test]
fn throttling() {
    let (scratch, program) = (with_gpu_counters(), example("throttling", &[&CUDA_13.libcuda()]));
    let finding = assert_found_and_repaired(&scratch, "throttling", |form| {
        drop(scratch.trace(&[&program, form]).ok())
    });
    assert_eq!(finding.text("agent"), "Agent 1");
}

#[test]
fn straggler_among_real_mpi_ranks() {
    let scratch = Scratch::new();
    scratch
        .run(&[
            "mpicc",
            "-O1",
            &source("examples/findings/straggler.c"),
            "-o",
            "straggler",
            "-lOpenCL",
        ])
        .ok();
    let run = |form: &str| {
        drop(scratch.shell(&format!("{MPIRUN} -n 2 \"$RUN\" ./straggler $1"), &[form]).ok())
    };
    assert_eq!(assert_found_and_repaired(&scratch, "straggler", run).text("rank"), "1");
}

#[test]
fn a_healthy_program_gets_no_alarm() {
    let scratch = CUDA_13.scratch();
    record(&scratch, "out.bin", "gemm 50000 40 softmax 100 200 gemm 50000 40");
    assert_eq!(findings(&scratch).project("rule"), [""; 0]);
    assert_mentions(&scratch.summary(), &["Findings\n  None"]);

    // The host runs ahead, and now and then lets the device catch up.
    let stretch = ["push 0 step gemm 200000 1 pop 0 0"; 9].join(" ")
        + " push 0 step gemm 200000 1 wait 0 0 pop 0 0";
    record(&scratch, "out.bin", &[&*stretch; 4].join(" "));
    assert_eq!(findings(&scratch).only("rule", "outlier_ranges").project("finding"), [""; 0]);

    let (scratch, heat) = (Scratch::new(), compile_as("heat", "../examples/heat.c", &["-lOpenCL"]));
    run_until(&scratch, || drop(scratch.trace(&[&heat]).ok()), |found| found.rows.is_empty());
}

#[test]
fn waits_count_though_each_begins_before_its_kernel_does_and_so_do_needless_ones() {
    let scratch = CUDA_13.scratch();
    let step = "sleep 5000 0 gemm 100000 1 wait 0 0 wait 0 0";
    let is_exact = |found: &Table| {
        found.only("rule", "waits").project("finding")
            == ["9 waits left a device with nothing to run, and 9 waits had nothing to wait for."]
    };
    run_until(&scratch, || record(&scratch, "out.bin", &[step; 10].join(" ")), is_exact);
}

#[test]
fn a_device_that_is_mostly_idle_always_gets_a_finding() {
    let scratch = CUDA_13.scratch();
    for (step, steps) in
        [("sleep 40000 0 gemm 300000 1 wait 0 0", 8), ("sleep 100 0 gemm 600 1", 300)]
    {
        record(&scratch, "out.bin", &vec![step; steps].join(" "));
        let idle = scratch.table("device_stats").rows[0].int("idle_host_ns");
        let explained: i64 =
            findings(&scratch).rows.iter().map(|finding| finding.int("at_stake_ns")).sum();
        assert!(idle > 0 && explained > idle * 9 / 10, "{}", scratch.summary());
    }
}

#[test]
fn device_time_adds_up_and_idle_time_has_its_cause() {
    let scratch = CUDA_13.scratch();
    record(
        &scratch,
        "out.bin",
        "gemm 100000 2 ncclDevKernel_AllReduce 30000 1 sleep 300000 0 gemm 100000 1",
    );
    let device = scratch.table("device_stats").rows.remove(0);
    assert_eq!(
        [device.int("compute_ns"), device.int("communication_ns"), device.int("copy_ns")],
        [30_000_000, 3_000_000, 0]
    );
    let idle = ["idle_host_ns", "idle_queued_ns", "idle_other_ns"].map(|cause| device.int(cause));
    assert_eq!(
        device.int("busy_ns") + idle.iter().sum::<i64>(),
        device.int("end_ns") - device.int("start_ns")
    );
    assert!(idle[0] > 100 * (idle[1] + idle[2]), "{idle:?}");
}

#[test]
fn time_that_was_left_out_or_not_recorded_is_not_called_idle() {
    let scratch = CUDA_13.scratch();
    record(&scratch, "out.bin", &["wanted 50000 1 other 100000 1"; 10].join(" "));
    let device = scratch.selected("device_stats", &["--kernel", "wanted"]).rows.remove(0);
    assert_eq!(
        [device.int("busy_ns"), device.int("idle_host_ns"), device.int("idle_other_ns")],
        [50_000_000, 0, 0]
    );

    let scratch = Scratch::new();
    scratch
        .trace(&["--capture", "marker:^step (2|9)$", &example("outlier_ranges", &["-lOpenCL"])])
        .ok();
    let device = scratch.table("device_stats").rows.remove(0);
    // Step 7 alone sleeps for this long.
    assert!(
        device.int("kernels") == 6
            && device.int("end_ns") - device.int("start_ns") - device.int("idle_host_ns")
                > 400_000_000
    );
}
