"""What sampling counters, and listing them, cost."""

import os
import resource
import statistics
import subprocess
from collections.abc import Sequence

from . import RUN, TARGET, Options, build, cuda_doubles, part, seconds, verdict

CUDA = f"{TARGET}/test-tools/cuda-13.0"
IDLE_S = 3


def cpu_seconds(command: Sequence[str]) -> float:
    def so_far() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = so_far()
    subprocess.run(command, env={**os.environ, "LD_LIBRARY_PATH": os.getcwd()}, check=True)
    return so_far() - before


@part
def sampling(options: Options) -> None:
    """the default counters of a process and two GPUs, on the double of NVML"""
    program = build("tests/programs/cuda_scenarios.c", "cuda_scenarios", *cuda_doubles()[0])

    def cost(idle_s: int) -> float:
        # A device is sampled from its first use to the end of the run.
        script = f'"$0" two_devices 1 >/dev/null; exec sleep {idle_s}'
        return cpu_seconds([*RUN, "--no-cupti", "sh", "-c", script, program])

    shares = [100 * (cost(IDLE_S) - cost(0)) / IDLE_S for _ in range(options.rounds)]
    verdict("percent of one core", statistics.median(shares), 1)


@part
def listing(options: Options) -> None:
    """all metrics of a GH100, from the real CUPTI"""
    info = str(TARGET / "release/gpuprof-info")
    command = ["env", f"CUPTI_PATH={CUDA}", info, "--metrics", "--chip", "GH100"]
    verdict("seconds", statistics.median(seconds(command) for _ in range(options.rounds)), 2)
