"""The audit as one self-contained HTML page."""

from collections.abc import Mapping, Sequence
from typing import Any

from upr.pages import Tile, document, sheet, table, text


def render(
    report: Mapping[str, Any],
    suspects: Mapping[str, Sequence[Tile]],
    others: Mapping[str, Sequence[Tile]],
    copies: Sequence[Tile],
) -> str:
    low, high = report["interval"]
    amount = "An unknown part" if report["in_class_share"] is None else f"An estimated {report['in_class_share']:.0%}"
    classes = (
        f"<h3>{text(name)}: about {report['by_class'][name]:.1%} of the pool</h3>{sheet(tiles)}"
        for name, tiles in suspects.items()
    )
    cues = ((cue, f"{auroc:.0f}") for cue, auroc in report["shortcuts"].items())
    body = f"""
<p>{report["pool_images"]:,} images in <code>{text(report["pool"])}</code>. Point at an image to see its name.</p>
<p class="verdict">{text(report["verdict"])}</p>
<h2>Images of the task's own classes</h2>
<p>{amount} of the pool (95% interval: {low:.0%} to {high:.0%}), from
{report["held_out_images"]:,} held-out labeled images. Look-alikes count too.
Below are the likeliest suspects of a sample, under the class that a model gives them.</p>
{"".join(classes)}
<h2>Doubtful</h2>
<p>Some that score like the weaker half of the known images.</p>
{sheet(others.get("doubtful", ()))}
<h2>Foreign</h2>
<p>Some that score below nearly all known images.</p>
{sheet(others.get("foreign", ()))}
<h2>Duplicates</h2>
<p>Pool images that copy a labeled or test image: {len(report["duplicates"]):,}. The pool's is on the left, and
audit.json lists them all.</p>
{sheet(copies)}
<h2>Shortcuts</h2>
<p>How well one cue alone tells the pool from the labeled set: 50 is not at all, and 100 is perfectly.</p>
{table(["Cue", "AUROC"], cues)}
"""
    return document("Pool audit", body)
