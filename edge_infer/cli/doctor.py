"""`edge-infer doctor`."""

from dataclasses import asdict
from json import dumps
from typing import TYPE_CHECKING

from typer import Exit

from edge_infer.cli.options import Json, Model
from edge_infer.cli.terminal import print_lines
from edge_infer.system.text import text_table

if TYPE_CHECKING:
    from edge_infer.doctor import Diagnosis


def doctor(model: Model = None, json: Json = False) -> None:
    """Show the devices and drivers, which backends work, and how to fix the others.

    Example: edge-infer doctor --model model
    """
    from edge_infer.doctor import diagnose

    found = diagnose(model)
    print_lines([dumps(asdict(found))] if json else _describe(found))
    raise Exit(0 if found.auto else 2)


def _describe(found: "Diagnosis") -> list[str]:
    machine = found.machine
    rows = [("Processor", f"{machine['processor']}, {machine['cores']} cores, {machine['system']}")]
    for number, gpu in enumerate(machine["gpus"]):
        rows.append((f"GPU {number}", f"{gpu['name']}, sm_{gpu['capability']}, {gpu['memory_gib']} GiB"))
    if machine["gpus"]:
        rows.append(("Driver", f"supports CUDA {machine['driver_cuda']}"))
        rows += [("", line) for key in ("gpu_state", "jetson_power_mode") for line in machine[key] or []]
    else:
        rows.append(("GPU", f"none: {machine.get('no_gpu_because', 'the driver lists no device')}"))
    rows.append(("Versions", ", ".join(f"{name} {version}" for name, version in machine["versions"].items())))
    rows.append(("", ""))
    for name, cause in found.backends.items():
        works = "works, and is what auto chooses" if name == found.auto else "works"
        rows.append((name, f"unusable: {cause}" if cause else works))
    rows += [("Problem", problem) for problem in found.problems]
    return text_table(rows)
