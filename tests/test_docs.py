import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


def run(name):
    namespace = {"__name__": name}
    exec("\n".join(PAGES[name]), namespace)
    return namespace


def test_the_readme_example_is_as_accurate_as_it_says():
    assert run("README.md")["error"] < 0.03


def test_the_product_example_has_the_value_it_states():
    page = run("spaces.md")
    patient = (page["spaces"].Measure([0.0, 1.0]), 2.0)
    assert page["patients"].gamma(page["risk"], page["risk"], patient) == pytest.approx(8.25)


@pytest.mark.parametrize("name", sorted(set(filter(PAGES.get, PAGES)) - {"README.md", "spaces.md"}))
def test_the_examples_of_a_page_run(name):
    run(name)
