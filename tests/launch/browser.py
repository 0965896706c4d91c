"""Drives the headless Firefox of launch/env/browser.yml, in whose Python this module must run."""

import os
import sys
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

PREFIX = Path(sys.prefix)


class Browser:
    def __init__(self, download_directory):
        options = webdriver.FirefoxOptions()
        options.binary_location = str(PREFIX / "bin/FirefoxApp/firefox")
        options.add_argument("--headless")
        options.enable_bidi = True
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(download_directory))
        options.set_preference("browser.download.alwaysOpenPanel", False)
        # Keeps Firefox's own services, such as its update check, off the network.
        options.set_preference("network.dns.disabled", True)
        service = webdriver.FirefoxService(
            str(PREFIX / "bin/geckodriver"),
            env=os.environ | {"LD_LIBRARY_PATH": str(PREFIX / "lib")},
        )
        self.driver = webdriver.Firefox(options, service)
        self.messages = []  # Of the console, and uncaught exceptions.
        self.driver.script.add_console_message_handler(self.messages.append)
        self.driver.script.add_javascript_error_handler(self.messages.append)

    def open(self, url, size=(1366, 768)):
        self.driver.get("about:blank")
        self.resize(size)
        self.driver.get(url)
        self.wait_for_layout()

    def resize(self, size):
        viewport = {"width": size[0], "height": size[1]}
        context = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=context, viewport=viewport)

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def find_all(self, selector, parent=None):
        """Returns the matches in the view that is shown, or in `parent`."""
        if parent is None:
            selector = f"body > div:not([hidden]) :is({selector})"
        return (parent or self.driver).find_elements("css selector", selector)

    def wait_until(self, condition):
        return WebDriverWait(self.driver, 60, poll_frequency=0.05).until(lambda _: condition())

    def wait_for_layout(self):
        """Waits for the page's observers, which react in the frame after a change."""
        for _ in range(3):
            self.driver.execute_async_script("requestAnimationFrame(arguments[0])")

    def draw_figure(self, figure):
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", figure)
        self.wait_until(lambda: figure.get_attribute("aria-busy") == "false")

    def draw_figures(self):
        """Scrolls to each figure, and returns them once they are drawn."""
        self.wait_for_layout()
        figures = self.find_all("figure")
        for figure in figures:
            self.draw_figure(figure)
        return figures
