"""Draws bars as SVG, readable on a light page and on a dark one."""

from html import escape

WIDTH, LABELS, BAR, ROW = 640, 84, 470, 22


def bars(panels):
    """Each panel is a title, a unit, and the figures by subject."""
    shapes, y = [], 0
    for title, unit, figures in panels:
        y += ROW
        shapes.append(f'<text x="0" y="{y}" font-weight="600">{escape(title)}</text>')
        for subject, figure in figures.items():
            y += ROW
            length = BAR * figure / max(figures.values())
            colour = "#2f81f7" if subject == "trunkline" else "#9aa4af"
            shapes += [
                f'<text x="0" y="{y}">{subject}</text>',
                f'<rect x="{LABELS}" y="{y - 13}" width="{length:.0f}" height="16" rx="3" '
                f'fill="{colour}"/>',
                f'<text x="{LABELS + length + 8:.0f}" y="{y}">{figure:.3g} {unit}</text>',
            ]
        y += ROW // 2
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
        'font-family="system-ui, sans-serif" font-size="14" fill="#768390">'
    )
    return "\n".join([opening, *shapes, "</svg>\n"])
