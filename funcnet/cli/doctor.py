"""Show versions, devices and kernels, and check a device's float32 results against the CPU's float64."""

import argparse

from funcnet.cli.common import add_device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_device(parser)


def run(arguments: argparse.Namespace) -> int:
    from funcnet.cli import parity
    from funcnet.runtime import devices

    print(*parity.describe_machine(), sep="\n")
    device = devices.select(arguments.device)[0]
    print(f"\nLargest relative error of float32 on {device.platform}:{device.id}, against float64 on the CPU")
    print(f"{'case':<32}{'forward':>10}{'backward':>10}")
    agreed = []
    for row in parity.check_parity(device):
        print(
            f"{row.name:<32}{row.forward:>10.1e}{row.backward:>10.1e}  {'ok' if row.agrees else 'MISMATCH'}"
        )
        agreed.append(row.agrees)
    print(f"{sum(agreed)} of {len(agreed)} cases are within {parity.TOLERANCE:.0e}.")
    print("", *parity.describe_kernels(), sep="\n")
    return 0 if all(agreed) else 1
