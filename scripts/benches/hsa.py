"""What recording costs an HSA program."""

import subprocess
from pathlib import Path

from . import ROOT, RUN, TARGET, Options, added_costs, build, part, verdict


def simulated_machine() -> dict[str, str]:
    """Returns the variables under which ROCr finds one simulated GPU, and the program its kernels."""
    headers = ["-I/usr/include/libdrm", f"-I{ROOT}/tests/doubles"]
    driver = build("tests/doubles/kfd.c", "libkfd.so", "-shared", "-fPIC", *headers)
    subprocess.run([ROOT / "tests/doubles/kfd-machine", "machine", "gpu"], check=True)
    target = ["-nogpulib", "--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a"]
    kernels = ROOT / "tests/programs/amdgpu_kernels.cl"
    subprocess.run(["clang-15", "-O2", *target, kernels, "-o", "kernels.hsaco"], check=True)
    return {
        "LD_PRELOAD": driver,
        "SIMULATED_MACHINE": str(Path("machine").resolve()),
        "CODE_OBJECT": str(Path("kernels.hsaco").resolve()),
    }


@part
def hsa(options: Options) -> None:
    """an empty dispatch on the real ROCr over the simulated driver, in the thread's CPU time"""
    machine = simulated_machine()
    loop = [build("bench/hsa_storm.c", "hsa_storm", "-lhsa-runtime64"), str(options.launches)]
    floor = build("bench/hsa_floor.c", "libfloor.so", "-shared", "-fPIC", "-lhsa-runtime64")
    variants = {
        "untraced": loop,
        "floor": ["env", f"HSA_TOOLS_LIB={floor}", *loop],
        "gpuprof": [*RUN, *loop],
    }
    for release, libraries in (
        ("5.2.3", Path("/usr/lib")),
        ("6.3.3", TARGET / "test-tools/rocm-6.3/lib"),
    ):
        if not libraries.exists():
            print(f"  skipped ROCr {release}: it comes from conda-forge, which needs micromamba")
            continue
        print(f"  ROCr {release}")
        variables = {**machine, "LD_LIBRARY_PATH": str(libraries)}
        added = added_costs(variants, variables, options.rounds)
        verdict("ns added above the floor", added["gpuprof"].ns - added["floor"].ns, 300)
