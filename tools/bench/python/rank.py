"""Ranks the rows of the last run of each suite, worst first, and draws them all as one chart.

Usage: rank.py DIRECTORY, which has what each suite printed. It gets ranking.txt and speed.svg.
"""

import re
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

ROW = re.compile(r"[\d.]+ [nµm]?s  \S.*? ([\d.]+)x")
WORST_SHOWN = 20


def read_rows(directory: Path) -> dict[str, list[tuple[float, str]]]:
    groups = defaultdict(list)
    for path in sorted(directory.glob("*.log")):
        group = path.stem
        for line in path.read_text().splitlines():
            if line.startswith("# "):
                group = f"{path.stem}: {line[2:]}"
            elif found := ROW.search(line):
                groups[group].append((max(float(found[1]), 0.005), line))
    return groups


def draw(groups: dict[str, list[float]], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "blockd"})
    figure, axes = plt.subplots(figsize=(9, 1 + 0.4 * len(groups)), layout="constrained")
    for at, speeds in enumerate(groups.values()):
        colours = ["tab:blue" if speed >= 1 else "tab:red" for speed in speeds]
        heights = [at + (number % 7 - 3) * 0.08 for number in range(len(speeds))]
        axes.scatter(speeds, heights, 12, colours, linewidths=0, alpha=0.7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(groups)), list(groups))
    axes.set(xscale="log", xlabel="speed of each row over its best peer, or the machine's limit")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(directory: Path) -> None:
    groups = read_rows(directory)
    ranking = [line for _, line in sorted(row for rows in groups.values() for row in rows)]
    (directory / "ranking.txt").write_text("\n".join(ranking) + "\n")
    print("\nThe worst rows:", *ranking[:WORST_SHOWN], "", sep="\n")
    speeds = {group: [speed for speed, _ in rows] for group, rows in groups.items()}
    for group, own in speeds.items():
        slower, mean = sum(speed < 1 for speed in own), statistics.geometric_mean(own)
        counts = f"{group:<24} {len(own):>4} rows, {slower:>3} slower"
        print(f"{counts}; mean {mean:.2f}x, worst {min(own):.2f}x")
    draw(speeds, directory / "speed.svg")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
