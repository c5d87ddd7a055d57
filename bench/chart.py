#!/usr/bin/env python3
"""Draw the speed-ups in a page's tables: chart.py docs/performance.md docs/performance.svg

Each table that compare.py printed becomes a panel, under the heading above it.
"""
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

panels, heading = {}, ""
for line in Path(sys.argv[1]).read_text(encoding="utf-8").splitlines():
    if line.startswith("#"):
        heading = line.lstrip("# ")
    elif match := re.match(r"\| `(.+?)` \| [\d.e+]+ \| [\d.e+]+ \| ([\d.]+)× \|", line):
        panels.setdefault(heading, {})[match[1]] = float(match[2])

plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "volute", "font.size": 9})
heights = [len(rows) + 2 for rows in panels.values()]
figure, axes = plt.subplots(len(panels), figsize=(7.5, 0.23 * sum(heights)), height_ratios=heights,
                            sharex=True, squeeze=False, layout="constrained")
for (heading, rows), panel in zip(panels.items(), axes[:, 0]):
    bars = panel.barh(list(rows), rows.values(), color=["#2f6f9f" if x >= 1 else "#c2553d" for x in rows.values()])
    panel.bar_label(bars, fmt="%.2f×", padding=3)
    panel.axvline(1, color="black", linewidth=0.8)
    panel.set_title(heading, loc="left", fontweight="bold")
    panel.invert_yaxis()
    panel.margins(x=0.1)
    panel.spines[["top", "right"]].set_visible(False)
axes[-1, 0].set_xlabel("the peer's time over Volute's; left of the line Volute is slower")
figure.savefig(sys.argv[2], metadata={"Date": None})
