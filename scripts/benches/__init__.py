"""What the parts of scripts/bench share. Each other module here adds its own with `@part`."""

import dataclasses
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
RUN = [str(TARGET / "release/gpuprof-run"), "--quiet", "--overwrite"]
ANALYZE = str(TARGET / "release/gpuprof-analyze")
MIB = 1 << 20


@dataclasses.dataclass
class Options:
    only: str
    launches: int
    rounds: int
    cliloader: Path | None
    hta: Path | None
    sizes: list[int]


Part = Callable[[Options], None]
PARTS: list[Part] = []


def part(function: Part) -> Part:
    PARTS.append(function)
    return function


@dataclasses.dataclass
class Cost:
    ns: float
    file_bytes: float
    """For each launch."""
    anonymous_bytes: float


def storm(command: Sequence[str], variables: Mapping[str, str]) -> Cost:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        environment = {**os.environ, **variables}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
        written = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    result = json.loads(done.stdout)
    return Cost(result["ns"], written / result["launches"], result["anonymous_bytes"])


def added_costs(
    variants: Mapping[str, Sequence[str]], variables: Mapping[str, str], rounds: int
) -> dict[str, Cost]:
    """Prints and returns what each variant adds to the first."""
    runs: dict[str, list[Cost]] = {name: [] for name in variants}
    for _ in range(1 + rounds):
        for name, command in variants.items():
            runs[name].append(storm(command, variables))
    medians = {
        name: Cost(*map(statistics.median, zip(*map(dataclasses.astuple, costs[1:]), strict=True)))
        for name, costs in runs.items()
    }
    base = next(iter(medians.values()))
    added = {}
    print(f"  {'':34}{'ns/launch':>10}{'added':>8}{'bytes/launch':>14}{'added memory':>14}")
    for name, cost in medians.items():
        memory = cost.anonymous_bytes - base.anonymous_bytes
        added[name] = Cost(cost.ns - base.ns, cost.file_bytes, memory)
        print(
            f"  {name:34}{cost.ns:10.0f}{added[name].ns:8.0f}"
            f"{cost.file_bytes:14.1f}{memory / MIB:10.2f} MiB"
        )
    return added


def verdict(what: str, value: float, limit: float) -> None:
    print(f"  {'met' if value <= limit else 'MISSED':7}{what}: {value:.3g}, at most {limit:g}")


def build(source: str, name: str, *flags: str) -> str:
    subprocess.run(["cc", "-O2", ROOT / source, "-o", name, *flags], check=True)
    return str(Path(name).resolve())


def seconds(command: Sequence[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - start


def cuda_doubles() -> tuple[list[str], dict[str, str]]:
    """Returns the flags that link a program to them, and the variables that it needs."""
    headers = [f"-isystem{TARGET}/test-tools/cuda-13.0/include", "-w"]
    flags = [*headers, "-shared", "-fPIC", "-Wl,-Bsymbolic-functions"]
    driver = build("tests/doubles/libcuda.c", "libcuda.so.1", *flags)
    build("tests/doubles/libcupti.c", "libcupti.so.13", *flags, driver)
    build("tests/doubles/libnvml.c", "libnvidia-ml.so.1", *flags)
    return [*headers, driver], {"LD_LIBRARY_PATH": os.getcwd()}
