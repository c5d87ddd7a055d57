#!/usr/bin/env python3
"""Write the docs' figures from results.json, the one place where they are kept.

  report.py                     rewrite the tables and the chart
  report.py --merge TABLE RUN   first put a file from "compare.py --save RUN" into a table
  report.py --check             fail unless the pages and the chart agree with results.json

A page shows a table between the lines <!-- results: TABLE --> and <!-- end -->. Only drawing
the chart needs matplotlib.

A table has a "setting", which names the hardware and versions, and "rows". One with a "peer" is a
comparison, whose rows compare.py makes. Any other has "columns", and its rows are lists of text.
A comparison with "limits", the card's "tflops" and "tb_s", also shows the share of each that a step reaches.
"headline" picks the speed-ups that the README repeats.
"""
import argparse
import json
import re
import statistics
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "bench" / "results.json"
CHART = ROOT / "docs" / "performance.svg"
PAGES = [ROOT / "docs" / "performance.md", ROOT / "README.md"]
BLOCK = re.compile(r"(<!-- results: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
AXIS_LABEL = "times as fast as the peer; left of the line Volute is slower"


def markdown(columns, rows):
    """Aligns a column to the right if all its cells start with a digit or are empty."""
    numeric = [i > 0 and all(re.match(r"\d|$", row[i]) for row in rows) for i in range(len(columns))]
    rule = "|" + "|".join("--:" if right else "---" for right in numeric) + "|"
    lines = ["| " + " | ".join(cells) + " |" for cells in [columns, *rows]]
    return "\n".join([lines[0], rule, *lines[1:]]).replace("|  ", "| ") + "\n"


def mean_speedup(rows):
    return statistics.geometric_mean(row["speedup"] for row in rows)


def shares(row, limits):
    """A gigaflop in a millisecond is a teraflop a second, and so with bytes."""
    return [f"{row.get(amount, 0) / row['volute_ms'] / limits[limit]:.0%}" for amount, limit in (("gflop", "tflops"), ("gb", "tb_s"))]


def comparison(peer, rows, limits=None):
    def milliseconds(time):
        return f"{time:.3g}" if time < 999.5 else f"{time:,.0f}"

    columns = ["", "Volute, ms", f"{peer}, ms", "Speed-up", "Volute, MiB", f"{peer}, MiB"]
    cells = [[f"`{r['name']}`", milliseconds(r["volute_ms"]), milliseconds(r["peer_ms"]), f"{r['speedup']:.2f}×",
              f"{r['volute_mib']:,.0f}", f"{r['peer_mib']:,.0f}"] for r in rows]
    if limits:
        columns += ["Of arithmetic", "Of bandwidth"]
        cells = [line + shares(row, limits) for line, row in zip(cells, rows)]
    mean = ["Geometric mean", "", "", f"{mean_speedup(rows):.2f}×"]
    return markdown(columns, [*cells, mean + [""] * (len(columns) - len(mean))])


def headline(results):
    def speedup(tables, workload):
        rows = [row for table in tables for row in results["tables"][table]["rows"] if row["name"] == workload]
        return f"{rows[0]['speedup']:.1f}×" if rows else ""

    columns = results["headline"]["columns"]
    rows = [[label, *(speedup(tables, workload) for tables in columns.values())]
            for label, workload in results["headline"]["rows"].items()]
    onnx = results["tables"]["onnx"]["rows"]
    return (markdown(["", *columns], rows) + f"\nOn {len(onnx)} published ONNX models it is {mean_speedup(onnx):.1f}× "
            "as fast as ONNX Runtime on those cores, in geometric mean.\n")


def blocks(results):
    """Returns the text of each block that the pages must show."""
    texts = {"headline": headline(results)}
    for name, table in results["tables"].items():
        rows = table["rows"]
        body = comparison(table["peer"], rows, table.get("limits")) if "peer" in table else markdown(table["columns"], rows)
        texts[name] = f"{table['setting']}\n\n{body}"
    return texts


def pages(results):
    """Returns each page as it should be."""
    unshown = blocks(results)

    def fill(block):
        if block[2] not in unshown:
            sys.exit(f"a page shows {block[2]} twice, or results.json has no such table")
        return block[1] + unshown.pop(block[2]) + block[3]

    texts = {page: BLOCK.sub(fill, page.read_text(encoding="utf-8")) for page in PAGES}
    if unshown:
        sys.exit(f"no page shows {', '.join(unshown)}; add the lines <!-- results: TABLE --> and <!-- end -->")
    return texts


def panels(results):
    return {table["title"]: {row["name"]: row["speedup"] for row in table["rows"]}
            for table in results["tables"].values() if "peer" in table}


def chart_agrees(results):
    """Compares the chart's labels, since its other bytes depend on matplotlib's version."""
    wanted = []
    for title, bars in panels(results).items():
        wanted += [*bars, *(f"{speedup:.2f}×" for speedup in bars.values()), title]
    labels = re.findall(r">([^<]+)</text>", CHART.read_text(encoding="utf-8"))
    return [label for label in labels if not label.isdigit() and label != AXIS_LABEL] == wanted


def draw(results):
    import matplotlib.pyplot as plt
    from matplotlib.ticker import MaxNLocator

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "volute", "font.size": 9})
    heights = [len(bars) + 2 for bars in panels(results).values()]
    figure, axes = plt.subplots(len(heights), figsize=(7.5, 0.23 * sum(heights)), height_ratios=heights,
                                sharex=True, squeeze=False, layout="constrained")
    for (title, bars), panel in zip(panels(results).items(), axes[:, 0]):
        colours = ["#2f6f9f" if speedup >= 1 else "#c2553d" for speedup in bars.values()]
        panel.bar_label(panel.barh(list(bars), bars.values(), color=colours), fmt="%.2f×", padding=3)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(title, loc="left", fontweight="bold")
        panel.invert_yaxis()
        panel.margins(x=0.1)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.spines[["top", "right"]].set_visible(False)
    axes[-1, 0].set_xlabel(AXIS_LABEL)
    figure.savefig(CHART, metadata={"Date": None})


def merge(results, name, run, setting):
    """A run's rows replace those of the same workloads, and the others are added."""
    if name not in results["tables"] and not setting:
        sys.exit(f"{name} is a new table, so it needs --setting; there are {', '.join(results['tables'])}")
    table = results["tables"].setdefault(name, {"title": name, "peer": run["peer"], "setting": setting, "rows": []})
    if table.get("peer") != run["peer"]:
        sys.exit(f"{name} is not a comparison with {run['peer']}")
    table["setting"] = setting or table["setting"]
    table["rows"] = list({row["name"]: row for row in table["rows"] + run["rows"]}.values())


def save(results):
    """Puts each row on a line of its own."""
    text = json.dumps(results, indent=1, ensure_ascii=False)
    text = re.sub(r"(?m)^    [\[{]\n(?: {5}.*\n)+    [\]}]", lambda row: "    " + " ".join(row[0].split()), text)
    RESULTS.write_text(text + "\n", encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--merge", nargs=2, metavar=("TABLE", "RUN"))
    parser.add_argument("--setting", help="with --merge: a new description of the table's hardware and versions")
    args = parser.parse_args()
    results = json.loads(RESULTS.read_text(encoding="utf-8"))
    if args.check:
        stale = [page for page, text in pages(results).items() if text != page.read_text(encoding="utf-8")]
        if not chart_agrees(results):
            stale.append(CHART)
        if stale:
            sys.exit(f"not as results.json has it: {', '.join(path.name for path in stale)}; run bench/report.py")
        return
    if args.merge:
        table, run = args.merge
        merge(results, table, json.loads(Path(run).read_text(encoding="utf-8")), args.setting)
    save(results)
    for page, text in pages(results).items():
        page.write_text(text, encoding="utf-8")
    if not chart_agrees(results):
        draw(results)


if __name__ == "__main__":
    main()
