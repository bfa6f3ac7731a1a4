"""Draws the plot of `confidence.py`, as SVG."""

import numpy as np
import pandas as pd


def reliability_diagram(frames: dict[str, pd.DataFrame]) -> str:
    """Draws for each kind the share right against the confidence, in five groups of equal size."""
    parts = []
    for number, (kind, frame) in enumerate(frames.items()):
        groups = np.array_split(frame.sort_values("sure").to_numpy(float), min(5, len(frame)) or 1)
        dots = [(150 * x, 150 - 150 * y) for x, y in (g.mean(axis=0) for g in groups if len(g))]
        parts += [
            f'<g transform="translate({50 + 200 * (number % 3)} {30 + 210 * (number // 3)})">',
            '<path d="M0 150V0H150V150H0L150 0" fill="none" stroke="#bbb"/>',
            f'<text x="75" y="-8" font-weight="bold">{kind}</text>',
            '<text x="-8" y="162">0</text><text x="150" y="164">1</text>',
            '<text x="-8" y="5">1</text>',
            '<text x="75" y="166">confidence</text>',
            '<text transform="translate(-10 75) rotate(-90)">share right</text>',
            '<polyline fill="none" stroke="#0b62a4" points="{}"/>'.format(
                " ".join(f"{x:.0f},{y:.0f}" for x, y in dots)
            ),
            *(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3.5" fill="#0b62a4"/>' for x, y in dots),
            "</g>",
        ]
    head = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="630" height="420" viewBox="0 0 630 420" '
        'font-family="sans-serif" font-size="12" text-anchor="middle">'
    )
    return "\n".join([head, '<rect width="630" height="420" fill="#fff"/>', *parts, "</svg>\n"])
