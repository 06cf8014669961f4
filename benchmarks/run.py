"""Print the table of ratios. Any arguments keep only the rows whose names hold one of them."""

import sys

import linear
from timing import measure, readable

print("| Work | Priorly | Fastest peer | Ratio | Must | Aim |\n|---|---|---|---|---|---|")
for case in linear.CASES:
    if not sys.argv[1:] or any(word in case.name for word in sys.argv[1:]):
        ours, peer, theirs = measure(case.prepare())
        cells = readable(ours), f"{peer}, {readable(theirs)}", f"{theirs / ours:.1f}x", f"{case.must:g}x"
        print("|", " | ".join([case.name, *cells, f"{case.aim:g}x" if case.aim else ""]), "|", flush=True)
