"""`priorly filter --scheduler`."""

import os
from pathlib import Path
from typing import Any

from priorly.cli.outputs import users_prints_aside
from priorly.cli.planning import Plan
from priorly.errors import InputError
from priorly.frames.asking import Spelling
from priorly.reports.terminal import progress


@progress()
@users_prints_aside()
def run_on_cluster(source: Path, spelling: Spelling, plan: Plan, smooth: bool, address: str, target: Path) -> Any:
    _check_folders(source, target)
    try:
        from priorly.cluster.fleets import connected, run_fleet
        from priorly.cluster.partitions import first_rows
        from priorly.cluster.sources import open_folder, read_folder, reading
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from None
    with connected(address), reading(source):
        folder = open_folder(source)
        wanted = plan.completed(list(folder.frame.columns), first_rows(folder.frame) if plan.automatic else ())
        tables = read_folder(folder, wanted, spelling, plan.options)
        return run_fleet(tables, plan.settled_recipe(), smooth, plan.options, target)


def _check_folders(source: Path, target: Path) -> None:
    """The target must be new or empty, so that nothing is lost and no old file passes for a result."""
    if not source.exists():
        raise InputError(f"cannot read {source}: there is no such folder")
    if target.resolve().is_relative_to(source.resolve()):
        raise InputError(f"{target} is within the input, which will not be changed; choose another folder")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} is there already, and will not be overwritten; choose a new folder")
    if not os.access(target.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {target}: its folder is missing or read-only")
