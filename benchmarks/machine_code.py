"""Reads the CUDA kernels' machine code, and fails on a spill or if 128-bit accesses are missing."""

import re
import subprocess
import sys
from collections import Counter

# round_kernel<Kernel::kMinMax8, Stage::kWhole>
DEFAULT_ROUND = re.compile(r"round_kernel\w*KindE1E\w*StageE0E")


def dump(library: str, *flags: str) -> str:
    return subprocess.run(
        ["cuobjdump", *flags, library], check=True, capture_output=True, text=True
    ).stdout


def main(library: str) -> None:
    print("| Target | Kernels | With local memory | Registers | 128-bit loads | 128-bit stores |")
    print("|---|---|---|---|---|---|")
    for target in ["sm_80", "sm_90"]:
        usage = re.findall(
            r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", dump(library, "-res-usage", "-arch", target)
        )
        [registers] = [count for name, count, _ in usage if DEFAULT_ROUND.search(name)]
        spilling = sum(stack != "0" for _, _, stack in usage)
        functions = dump(library, "-sass", "-arch", target).split("Function : ")
        [code] = [text for text in functions if DEFAULT_ROUND.search(text.partition("\n")[0])]
        wide = Counter(re.findall(r"\b(LDG|STG)\.E\.128", code))
        row = [target, len(usage), spilling, registers, wide["LDG"], wide["STG"]]
        print("|", " | ".join(map(str, row)), "|")
        # The kernel must move x, p and a replica with wide accesses, each in two halves.
        if spilling or min(wide["LDG"], wide["STG"]) < 6:
            sys.exit(f"{target}: a kernel spills, or the round lacks 128-bit accesses")
    if "PTX file" not in dump(library, "-lptx"):
        sys.exit("there is no PTX for later GPUs")


if __name__ == "__main__":
    main(sys.argv[1])
