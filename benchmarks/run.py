"""Print the table of ratios, and then that of growth. Arguments keep only the rows whose names hold one of them."""

import sys

import command
import growth
import linear
from timing import measure, readable


def wanted(name):
    return not sys.argv[1:] or any(word in name for word in sys.argv[1:])


print("| Work | Priorly | Fastest peer | Ratio | Must | Aim |\n|---|---|---|---|---|---|")
for case in *linear.CASES, *command.CASES, *linear.FURTHER_CASES:
    if wanted(case.name):
        ours, peer, theirs = measure(case.prepare())
        ratio = f"{theirs / ours:.{2 if theirs < ours else 1}f}x"
        goals = (f"{goal:g}x" if goal else "" for goal in (case.must, case.aim))
        print(
            "|", " | ".join([case.name, readable(ours), f"{peer}, {readable(theirs)}", ratio, *goals]), "|", flush=True
        )
if wanted("growth"):
    growth.print_table()
