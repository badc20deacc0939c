"""Checks on counters, with a kernel that reads a known amount."""

import csv
import json
import os
import subprocess
import tarfile
import time
from pathlib import Path
from typing import Any

from .bench import ROOT, Bench, Traced, check, expect, expect_equal

BYTES = 4 << 30
READ = "dram__bytes_read.sum"
MANY_PASSES = "sm__throughput.avg.pct_of_peak_sustained_elapsed"


def trace_copies(bench: Bench, launches: int, *options: str) -> tuple[Traced, list[dict[str, Any]]]:
    traced = bench.trace([bench.build("gpu/known_traffic.cu"), str(launches)], *options)
    copies = [row for row in traced.tables["kernels"] if row["name"].startswith("copy(")]
    expect_equal([row["status"] for row in copies], ["ok"] * launches, traced.summary)
    return traced, copies


def worst_error(copies: list[dict[str, Any]], summary: str) -> float:
    expect(all(row.get(READ) for row in copies), summary)
    return float(max((100 * (row[READ] / BYTES - 1) for row in copies), key=abs))


@check(alone=True)
def exact_counters(bench: Bench) -> str:
    options = [
        "--pmc",
        f"{READ},{MANY_PASSES}",
        "--pmc-kernel",
        r"^copy\(",
        "--pmc-launches",
        "2-4",
    ]
    traced, copies = trace_copies(bench, 5, *options, "--counters", "none")
    error = worst_error(copies[1:4], traced.summary)
    expect(abs(error) < 5, f"{READ} is off by {error:+.2f}%")
    qualities = [row["counter_quality"] for row in traced.tables["kernels"]]
    expect_equal(qualities, [None] * 2 + ["exact", None] * 3 + [None] * 2, "qualities")
    expect(all(row["distorted"] for row in copies), "durations are not marked as distorted")
    return f"{READ} within {error:+.2f}%, and {copies[1][MANY_PASSES]:.1f}% of the SMs' throughput"


@check(alone=True)
def exact_counters_in_torch(bench: Bench) -> str:
    options = ["--capture", "marker:^step 3$", "--pmc", READ, "--counters", "none"]
    kernels = bench.trace(bench.workload("eager"), *options).tables["kernels"]
    expect_equal({row["counter_quality"] for row in kernels}, {"exact"}, "qualities")
    return f"{len(kernels)} kernels of one step read {sum(row[READ] for row in kernels):.3g} bytes"


@check(alone=True)
def sampled_counters(bench: Bench) -> str:
    traced, copies = trace_copies(bench, 20, "--counters", READ, "--sample-interval", "100us")
    error = worst_error(copies, traced.summary)
    expect(abs(error) < 15, f"{READ} is off by {error:+.2f}%")
    return f"{READ} within {error:+.2f}% for each of {len(copies)} kernels of 3 ms"


@check(alone=True)
def event_set_counters(bench: Bench) -> str:
    library = [f"-L{bench.commands}", "-lgpuprof_events", "-Xlinker", f"-rpath={bench.commands}"]
    flags = ["-DEVENT_SET", f"-I{ROOT}/events/include", *library]
    output = bench.run([bench.build("gpu/known_traffic.cu", *flags), "3"])
    totals = [float(line) for line in output.split()]
    expect_equal(len(totals), 3, "reads")
    copies = [{READ: total / launches} for launches, total in enumerate(totals, 1)]
    error = worst_error(copies, output)
    expect(abs(error) < 5, f"{READ} is off by {error:+.2f}%")
    return f"{READ} within {error:+.2f}% at each of {len(totals)} reads"


@check(alone=True)
def device_report(bench: Bench) -> str:
    bench.need_gpu()
    options = ["--report", "--overwrite", "--json", "--metrics", "^dram__bytes_read$"]
    answer = json.loads(bench.run([bench.commands / "gpuprof-info", *options]))
    with tarfile.open(bench.output / answer["report"]) as archive:
        files = {
            member.name.split("/", 1)[1]: file.read()
            for member in archive
            if (file := archive.extractfile(member))
        }
    features = json.loads(files["device.json"])["devices"][0]["features"]
    expect_equal({name: it for name, it in features.items() if not it["works"]}, {}, "features")
    (row,) = csv.DictReader(files["cuda/report_events.txt"].decode().splitlines(), delimiter="\t")
    expect(row["value"], row["error"])
    copied = json.loads(files["versions.json"])["kernel_copies_bytes"]
    error = 100 * (float(row["value"]) / copied - 1)
    # The cache may still hold some of what the warm-up read.
    expect(abs(error) < 15, f"{READ} is off by {error:+.2f}%")
    return f"all {len(features)} features work, and {READ} is within {error:+.2f}%"


@check(alone=True)
def default_counters(bench: Bench) -> str:
    traced, copies = trace_copies(bench, 1500, "--counters", "default,gpu.dram_bandwidth_percent")
    expect_equal(traced.tables["metadata"]["warnings"], [], "warnings")
    # Power is a mean over the second before.
    steady = copies[len(copies) // 2 : -len(copies) // 10]
    seconds = sum(row["duration_ns"] for row in steady) / 1e9
    watts = sum(row["gpu.energy_j"] for row in steady) / seconds
    names = [
        "gpu.power_w",
        "gpu.busy_percent",
        "gpu.dram_bandwidth_percent",
        "gpu.memory_used_bytes",
    ]
    power, busy, bandwidth, memory = (sum(row[n] for row in steady) / len(steady) for n in names)
    text = (
        f"energy gives {watts:.0f} W, power {power:.0f} W; {busy:.0f}% busy, {bandwidth:.0f}% DRAM"
    )
    expect(
        abs(watts / power - 1) < 0.15 and busy > 90 and bandwidth > 50 and memory > 2 * BYTES, text
    )
    return text


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


@check(alone=True)
def sampling_cost(bench: Bench) -> str:
    command = bench.traced([bench.build("gpu/known_traffic.cu"), "3000"])
    with subprocess.Popen(command, cwd=bench.output, env=os.environ) as launcher:
        time.sleep(3)
        before = cpu_seconds(launcher.pid)
        time.sleep(5)
        share = 100 * (cpu_seconds(launcher.pid) - before) / 5
    expect(share < 1, f"{share:.2f}% of a core")
    return f"default sampling takes {share:.2f}% of a core"
