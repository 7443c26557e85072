"""The pages of the manual."""

from tests.support.cli import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def page_id(page):
    return str(page.relative_to(ROOT))
