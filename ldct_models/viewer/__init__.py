"""The image viewer: one script and its data, for the dashboard and for a page that stands alone."""

from pathlib import Path

ASSETS = Path(__file__).with_name("assets")
