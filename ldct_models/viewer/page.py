"""The viewer as one HTML file that needs nothing else, and may fetch nothing."""

import html
from collections.abc import Mapping, Sequence

from pydantic_core import to_json

from ldct_core.progress import Progress, silent
from ldct_models.networks.denoiser import Denoiser
from ldct_models.viewer import ASSETS
from ldct_models.viewer.slices import ShownSlice

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif; }}
body {{ max-width: 1200px; margin: auto; padding: 0 16px 16px; }}
</style>
<h1>{title}</h1>
<p>{note} Research software, not a medical device.</p>
{viewer}
</html>
"""
_VIEWER = """<style>{style}</style>
<ct-viewer></ct-viewer>
<script>{script}</script>
<script>
const {{ scenes, models, results }} = {content};
document.querySelector("ct-viewer").show(scenes, models, async (scene, model) => results[scene][model]);
</script>"""


def viewer_page(
    title: str,
    note: str,
    slices: Sequence[ShownSlice],
    models: Mapping[str, Denoiser],
    progress: Progress = silent,
) -> bytes:
    viewer = viewer_markup(slices, models, progress)
    return _PAGE.format(title=html.escape(title), note=html.escape(note), viewer=viewer).encode()


def viewer_markup(
    slices: Sequence[ShownSlice], models: Mapping[str, Denoiser], progress: Progress = silent
) -> str:
    """`models` are in the order of the slider, by their labels."""
    results = []
    for done, shown in enumerate(slices):
        progress("Denoising", done, len(slices))
        results.append([shown.result(denoiser) for denoiser in models.values()])
    content = to_json(
        {"scenes": [shown.scene() for shown in slices], "models": list(models), "results": results}
    )
    return _VIEWER.format(
        style=(ASSETS / "viewer.css").read_text("utf-8"),
        script=(ASSETS / "viewer.js").read_text("utf-8"),
        content=content.decode().replace("<", "\\u003c"),
    )
