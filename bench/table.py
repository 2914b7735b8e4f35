"""Updates the Markdown table of metrics within its page."""

from itertools import takewhile
from pathlib import Path

FIRST_HEADING = "| Metric |"


class Table:
    """The page selects the rows: none is added, and cells that are not set keep their values."""

    def __init__(self, page: Path) -> None:
        self.page = page
        lines = page.read_text().splitlines()
        start = next(i for i, line in enumerate(lines) if line.startswith(FIRST_HEADING))
        body = takewhile(lambda line: line.startswith("|"), lines[start:])
        self.rows = [[cell.strip() for cell in line[1:-1].split("|")] for line in body]
        self.leading_lines, self.trailing_lines = lines[:start], lines[start + len(self.rows) :]

    def update_cell(self, label: str, column: str, value: str) -> bool:
        """Sets a cell and saves the page. Returns False, and changes nothing, if no row has `label`."""
        row = next((row for row in self.rows if row[0] == label), None)
        if row is None:
            return False
        row[self.rows[0].index(column)] = value
        lines = [f"| {' | '.join(row)} |" for row in self.rows]
        partial = self.page.with_suffix(".partial")
        partial.write_text("\n".join([*self.leading_lines, *lines, *self.trailing_lines, ""]))
        partial.replace(self.page)
        return True
