"""A sweep's report in Firefox, and the files of --figures. It runs in launch/env/browser.yml."""

import csv
import json
import shutil
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from xml.etree import ElementTree

import pytest
from browser import Browser
from selenium.webdriver import ActionChains, Keys

LAPTOP, WIDE_SCREEN, PHONE = (1366, 768), (2560, 1440), (500, 800)
MARKUP_AXIS = '<b>"recipe\\'
MARKUP_LABEL = "=</script><!--<img src=x>'\"\\"
SWEEP = {
    "extends": "tiny.yaml",
    "curriculum": {"segments": [1, 2], "steps": 2, "validate_every": 1},
    "sweep": {
        "vary": {
            MARKUP_AXIS: {"plain": {"train.lr": 0.003}, MARKUP_LABEL: {"train.lr": 0.001}},
            "model.memory.tokens": [10, 2, 4],
        },
        "seeds": [1, 2],
        "evaluate": {"lengths": "0k,100,200", "samples": 2},
    },
}


@pytest.fixture(scope="module")
def report(baton):
    """The page's path. Its directory also has figures/ and the browser's downloads."""
    (baton.directory / "sweep.yaml").write_text(json.dumps(SWEEP))
    baton("sweep", "sweep.yaml", "--out", "sweep")
    baton("report", "sweep", "--out", "report.html", "--figures", "figures")
    return baton.directory / "report.html"


@pytest.fixture(scope="module")
def browser(report):
    browser = Browser(download_directory=report.parent)
    yield browser
    browser.driver.quit()


@pytest.fixture
def page(browser, report):
    """The browser with the report open. Anything that the page logs fails the test."""
    browser.messages.clear()
    browser.open(report.as_uri(), LAPTOP)
    yield browser
    assert [message.text for message in browser.messages] == []


def find_header(page, text):
    return next(cell for cell in page.find_all("thead th") if cell.text.replace("\n", "") == text)


def read_column(page, header):
    """Returns the first table's visible cells under `header`."""
    return page.evaluate(
        "[...arguments[0].closest('table').tBodies[0].rows].filter(row => row.checkVisibility())"
        ".map(row => row.cells[arguments[0].cellIndex].firstChild.textContent)",
        find_header(page, header),
    )


def toggle_filter(page, label):
    next(button for button in page.find_all(".filters label") if button.text == label).click()


def find_curves(page):
    return next(
        figure
        for figure in page.find_all("figure")
        if "Training loss" in page.find_all("h3", figure)[0].text
    )


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("size", [LAPTOP, WIDE_SCREEN])
def test_everything_is_drawn_and_fits_the_window(page, report, size):
    page.resize(size)
    figures = page.draw_figures()
    assert len(figures) == len(list(report.parent.glob("figures/*.svg"))) > 2
    for figure in figures:
        assert page.find_all("svg .role-mark path", figure), figure.text
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    assert find_header(page, "score").rect["x"] < LAPTOP[0] - 100
    for element in page.find_all("table, .plot > svg"):
        assert element.rect["x"] + element.rect["width"] <= size[0]


def test_a_narrow_window_wraps_panels_and_scrolls_only_the_tables(page):
    curves = find_curves(page)
    page.draw_figure(curves)
    size = curves.rect
    page.resize(PHONE)
    page.wait_for_layout()
    page.draw_figure(curves)
    assert (
        curves.rect["width"] < PHONE[0] < size["width"] and curves.rect["height"] > size["height"]
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE[0]

    table = page.find_all(".table")[0]
    label, last_cell = page.find_all("tbody tr:first-child > :is(:first-child, :last-child)", table)
    label_x = label.rect["x"]
    assert last_cell.rect["x"] > PHONE[0]
    page.evaluate("arguments[0].scrollLeft = 10000", table)
    assert label.rect["x"] == pytest.approx(label_x, abs=1) and last_cell.rect["x"] < PHONE[0]


def test_figures_out_of_view_are_not_drawn(page):
    assert page.find_all("figure")[-1].get_attribute("aria-busy") == "true"


def test_columns_sort_by_value_with_the_mouse_or_the_keyboard(page):
    header = find_header(page, "model.memory.tokens")
    header.click()
    assert read_column(page, "model.memory.tokens") == ["2", "2", "4", "4", "10", "10"]
    page.find_all("button", header)[0].send_keys(Keys.ENTER)
    assert read_column(page, "model.memory.tokens") == ["10", "10", "4", "4", "2", "2"]
    assert header.get_attribute("aria-sort") == "descending"


def test_a_long_table_sorts_all_rows_and_shows_the_rest_on_request(page, baton):
    directory = shutil.copytree(baton.directory / "sweep", baton.directory / "long")
    manifest = json.loads((directory / "sweep.json").read_text())
    trial = manifest["trials"][0]
    manifest["trials"] = [trial | {"labels": ["plain", str(count)]} for count in range(40)]
    (directory / "sweep.json").write_text(json.dumps(manifest))
    baton("report", "long")
    page.open((directory / "report.html").as_uri())
    header = find_header(page, "model.memory.tokens")
    header.click()
    header.click()
    expected = [str(count) for count in reversed(range(40))]
    assert read_column(page, "model.memory.tokens") == expected[:30]
    page.find_all(".expand")[0].click()
    assert read_column(page, "model.memory.tokens") == expected


def test_filters_apply_to_tables_and_figures(page):
    curves = find_curves(page)

    def count_lines():
        page.draw_figure(curves)
        return len(page.find_all(".mark-line path", curves))

    line_count = count_lines()
    toggle_filter(page, "2")
    toggle_filter(page, "10")
    toggle_filter(page, "plain")
    assert sorted(read_column(page, "model.memory.tokens")) == ["10", "2"]
    assert read_column(page, MARKUP_AXIS) == ["plain", "plain"]
    assert count_lines() * 3 == line_count > 0

    [search], [reset], [status] = map(page.find_all, ["[type=search]", "[type=reset]", "output"])
    search.send_keys("no such label")
    assert count_lines() == 0 and "No data" in curves.text
    reset.click()
    page.wait_until(lambda: status.text == "6 of 6 settings")
    search.send_keys("IMG tokens >= 4")
    assert sorted(read_column(page, "model.memory.tokens")) == ["10", "4"]
    assert read_column(page, MARKUP_AXIS) == [MARKUP_LABEL] * 2


def test_markup_stays_text_in_tables_figures_and_tooltips(page):
    assert set(read_column(page, MARKUP_AXIS)) == {"plain", MARKUP_LABEL}
    toggle_filter(page, MARKUP_LABEL)
    figure = page.find_all("figure")[0]
    page.draw_figure(figure)
    assert MARKUP_LABEL in figure.get_property("textContent")
    point = page.find_all(".role-mark.mark-symbol path", figure)[0]
    ActionChains(page.driver, duration=0).move_to_element(point).perform()
    tooltip = page.driver.find_element("id", "tooltip")
    page.wait_until(lambda: MARKUP_LABEL in tooltip.text)
    assert page.evaluate("document.querySelector('img, b')") is None


def test_a_link_opens_a_trial_and_back_returns_to_it(page, report):
    link = page.find_all("table a")[-1]
    page.draw_figures()  # A figure that is drawn later would move the link.
    page.evaluate("arguments[0].scrollIntoView({block: 'center'})", link)
    scroll_y, main_title = page.evaluate("scrollY"), page.driver.title
    link.click()
    page.wait_until(lambda: page.driver.title != main_title)
    trial_title, trial_url = page.driver.title, page.driver.current_url
    assert not link.is_displayed()
    for figure in page.draw_figures():
        assert page.find_all("svg .role-mark path", figure), figure.text
    page.driver.back()
    page.wait_until(link.is_displayed)
    assert page.evaluate("scrollY") == pytest.approx(scroll_y, abs=1)

    page.open(trial_url)
    assert page.driver.title == trial_title and page.find_all("figure")
    page.open(report.as_uri() + "#view=missing")
    assert page.driver.title == main_title


def test_a_heat_map_has_its_gradient_after_the_link_from_a_trial(page, report):
    page.open(page.find_all("table a")[-1].get_property("href"))
    page.find_all("nav a")[0].click()
    page.wait_until(lambda: page.find_all(".filters"))
    figure = next(figure for figure in page.find_all("figure") if "and depth" in figure.text)
    page.draw_figure(figure)
    [gradient] = page.find_all("defs > *[id^=gradient]", figure)
    [legend] = page.find_all(".role-legend-gradient path", figure)
    assert legend.get_attribute("fill") == f"url({report.as_uri()}#{gradient.get_attribute('id')})"


def test_downloads_match_the_files(page, report):
    for button in page.find_all("button", find_curves(page)):
        page.evaluate("arguments[0].scrollIntoView({block: 'center'})", button)
        button.click()
        pattern = f"*.{button.text.lower()}"
        [path] = page.wait_until(
            lambda pattern=pattern: [p for p in report.parent.glob(pattern) if p.stat().st_size]
        )
        expected_path = report.parent / "figures" / path.name
        if path.suffix == ".csv":
            assert read_csv(path) == read_csv(expected_path)
            assert "'" + MARKUP_LABEL in sum(read_csv(path), [])
        else:
            texts = [list(ElementTree.parse(p).getroot().itertext()) for p in (path, expected_path)]
            assert texts[0] == texts[1]


def test_the_page_makes_no_request_and_cannot_make_one(browser, report):
    requested_paths = []

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=report.parent)

        def log_request(self, *_):
            requested_paths.append(self.path)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser.open(f"http://127.0.0.1:{server.server_port}/report.html")
        browser.draw_figure(find_curves(browser))
        assert browser.evaluate("performance.getEntriesByType('resource').length") == 0
        assert browser.evaluate("fetch('tiny.yaml').then(() => 'sent', () => 'denied')") == "denied"
        server.shutdown()
    assert requested_paths == ["/report.html"]


def test_no_text_of_an_svg_file_is_clipped_or_overlaps(page, report):
    for path in report.parent.glob("figures/*.svg"):
        root = ElementTree.parse(path).getroot()
        width, height = float(root.get("width")), float(root.get("height"))
        page.driver.get(path.as_uri())
        # The boxes of slanted labels overlap even if the labels don't.
        boxes = page.evaluate(
            """[...document.querySelectorAll('text:not([opacity="0"])')]
            .filter(text => text.textContent && Math.abs(text.getCTM().a * text.getCTM().b) < 0.01)
            .map(text => ({...text.getBoundingClientRect().toJSON(), text: text.textContent}))"""
        )
        assert boxes, path
        for index, a in enumerate(boxes):
            assert 0 <= a["left"] < a["right"] <= width and 0 <= a["top"] < a["bottom"] <= height
            for b in boxes[:index]:
                overlap_x = min(a["right"], b["right"]) - max(a["left"], b["left"])
                overlap_y = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
                # A box includes the space between lines.
                assert overlap_x < 1 or overlap_y < 5, (path, a, b)


def test_figure_files_replace_only_their_own_unedited_versions(baton, report):
    directory = shutil.copytree(report.parent / "figures", report.parent / "paper")
    (directory / "notes.tex").write_text("mine")
    original_table = (directory / "ranking.tex").read_text()
    # Another report has other files with the same names.
    trials = sorted(baton.directory.glob("sweep/trials/*"))[:2]
    command = ["report", "--out", "other.html", "--figures", directory]
    baton(*command, *trials)
    assert (directory / "ranking.tex").read_text() != original_table
    assert (directory / "notes.tex").read_text() == "mine"

    (directory / "ranking.tex").write_text("edited")
    before = baton.read_files("paper", "*.*")
    assert "ranking.tex exists, and was edited" in baton(*command, "sweep", code=2).stderr
    assert baton.read_files("paper", "*.*") == before
