"""Builds a run's C export for a Cortex-M4, and plays its test vectors under QEMU.

It needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
"""

import argparse
import re
import subprocess
from pathlib import Path

import epic_rl
from benchmarks.tables import RUNS, fresh_run, record

FOLDER = Path(__file__).parent
COMPILE = (
    "arm-none-eabi-gcc -std=c99 -Os -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 "
    "-ffunction-sections -fdata-sections -Wl,--gc-sections -nostartfiles --specs=nano.specs -I. -o chip.elf"
)
EMULATE = (
    "qemu-system-arm -M mps2-an386 -display none -monitor none -serial none -semihosting -kernel chip.elf"
)


def output_of(command, folder):
    done = subprocess.run(
        command,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
        check=True,
    )
    return done.stdout


def on_the_chip(name, run):
    folder = fresh_run(f"chip-{name}")
    epic_rl.export(run, c=folder / "controller.c")
    output_of(
        [*COMPILE.split(), "-T", FOLDER / "memory.ld", FOLDER / "start.c", "controller.c", "-lm"], folder
    )
    text, data, bss = map(int, output_of(["arm-none-eabi-size", "chip.elf"], folder).split()[6:9])
    wrong, stack = (
        int(each, 16) for each in re.findall(r"^[0-9a-f]{8}$", output_of(EMULATE.split(), folder), re.M)
    )
    figures = {"wrong_steps": wrong, "flash_bytes": text + data, "ram_bytes": data + bss + stack}
    record("chip", {"controller": name}, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="tank")
    parser.add_argument("--run", type=Path, default=RUNS / "plant-tank-0-shifted-fresh")
    arguments = parser.parse_args()
    on_the_chip(arguments.name, arguments.run)
