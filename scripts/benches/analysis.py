"""How fast traces are analyzed."""

import shutil
import statistics

from . import ANALYZE, RUN, Options, build, part, seconds


@part
def analysis(options: Options) -> None:
    """gpuprof-analyze on the OpenCL storm, recorded with --all-calls"""
    program = build("bench/opencl_storm.c", "opencl_storm", "-lOpenCL")
    storm_command = [*RUN, "--all-calls", program, str(options.launches)]
    print(f"  {'recording':12}{seconds(['env', 'POCL_DEVICES=basic', *storm_command]):6.2f} s")
    for output in ["summary", "--csv", "--json", "--perfetto", "--chrome"]:
        command = [ANALYZE, "out.bin", "-d", "outputs", *[output] * output.startswith("--")]
        times = []
        for _ in range(3):
            times.append(seconds(command))
            shutil.rmtree("outputs", ignore_errors=True)
        print(f"  {output:12}{statistics.median(times):6.2f} s")
