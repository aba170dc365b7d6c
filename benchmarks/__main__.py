"""Run benchmarks: ``python -m benchmarks [--write] [TOPIC ...]``."""

import argparse
import datetime
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from llvmlite.binding import get_host_cpu_features

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
TOPICS = re.findall(r"^% begin (\w+)$", PAGE.read_text(encoding="utf-8"), flags=re.MULTILINE)


def measure(topic: str) -> str:
    """Run a topic in a process of its own, so that no peer's threads or caches touch the next."""
    script = f"from benchmarks.{topic} import run; print(run())"
    environment = {**os.environ, "PYTHONUTF8": "1"}
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=environment, encoding="utf-8").strip()


def store(topic: str, text: str) -> None:
    """Replace a topic's figures on the page."""
    start, end = f"% begin {topic}\n", f"% end {topic}\n"
    before, rest = PAGE.read_text(encoding="utf-8").split(start)
    vectors = "AVX-512" if get_host_cpu_features().get("avx512f") else "AVX2 or less"
    release = version("qiskit-boolean-vqml")
    dated = f"\n{text}\n\n*Release {release}, on {datetime.date.today()}, with {vectors}.*\n\n"
    PAGE.write_text(before + start + dated + end + rest.split(end)[1], encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(TOPICS)} (default: all)")
    parser.add_argument("--write", action="store_true", help="store the figures in the manual")
    arguments = parser.parse_args()
    if unknown := set(arguments.topics) - set(TOPICS):
        parser.error(f"unknown topics {sorted(unknown)}; choose from {', '.join(TOPICS)}")
    for topic in arguments.topics or TOPICS:
        text = measure(topic)
        print(f"## {topic}\n\n{text}\n", flush=True)
        if arguments.write:
            store(topic, text)


main()
