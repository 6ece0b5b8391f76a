"""Draws the README's chart from a run's JSON: `python -m benchmarks.chart RESULTS.json docs/images/speed.svg`."""

import json
import sys
from html import escape
from pathlib import Path

TITLES = {
    "recorded": "Kernel + shader, in one recording",
    "submitted": "Kernel + shader, a submit each",
    "torch-copy": "Torch op, then a Vulkan copy",
    "torch-shader": "Torch op, then a shader",
}
COLOURS = {"vkcuda": "#1f77d0", "C++ floor": "#59626c", "SlangPy": "#c2c8cf"}
LEFT, LENGTH, BAR, GAP, TOP = 240, 380, 15, 16, 40


def chart(results: dict) -> str:
    rows = {row["name"]: row for row in results["rows"]}
    groups = {}
    for name in filter(rows.__contains__, TITLES):
        floor, peer = (each["figure"] for each in rows[name]["comparisons"])
        groups[TITLES[name]] = dict(zip(COLOURS, (rows[name]["figure"], floor, peer), strict=True))
    longest = max(max(group.values()) for group in groups.values())
    heading = f"Microseconds a round on an {results['machine']['card']}; shorter is better"
    parts, y = [f'<text x="12" y="22" font-weight="bold">{escape(heading)}</text>'], TOP
    for title, group in groups.items():
        parts.append(f'<text x="{LEFT - 10}" y="{y + 1.8 * BAR:.0f}" text-anchor="end">{escape(title)}</text>')
        for who, figure in group.items():
            width = LENGTH * figure / longest
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="{BAR - 2}" fill="{COLOURS[who]}"/>')
            parts.append(f'<text x="{LEFT + width + 6:.0f}" y="{y + BAR - 4}">{figure:.3g} {who}</text>')
            y += BAR
        y += GAP
    size = f'width="{LEFT + LENGTH + 110}" height="{y}"'
    style = 'font-family="sans-serif" font-size="12" fill="#1f2328"'
    body = "\n".join([f'<rect {size} fill="white"/>', *parts])
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>\n{body}\n</svg>\n'


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(chart(json.loads(Path(sys.argv[1]).read_text())))
