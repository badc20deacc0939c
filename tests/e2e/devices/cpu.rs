//! Sampling the CPU's perf events.

use gpuprof_counters::events::Events;

use super::*;

#[test]
fn perf_events_are_sampled_over_all_threads_and_one_that_is_missing_is_explained() {
    let events = Events::new();
    if let Err(cause) = events.named("cpu.task_clock_ns") {
        return skip(&cause.message);
    }
    let (scratch, names) = (Scratch::new(), "cpu.time_ns,cpu.task_clock_ns,cpu.instructions");
    let script = "
import threading, time
def spin():
    while time.thread_time() < 0.3: pass
threads = [threading.Thread(target=spin) for _ in range(2)]
for thread in threads: thread.start()";
    scratch.trace(&["--counters", names, &python(), "-c", script]).ok();
    let samples = scratch.table("samples");
    let gain = |counter| {
        let rows = samples.only("counter", counter).rows;
        rows.last().unwrap().float("value") - rows[0].float("value")
    };
    assert_near(gain("cpu.task_clock_ns"), gain("cpu.time_ns"), 0.3);
    match events.named("cpu.instructions") {
        Ok(_) => assert!(!samples.only("counter", "cpu.instructions").rows.is_empty()),
        Err(cause) => assert_mentions(&scratch.summary(), &[&cause.message]),
    }
}
