"""Whether vl-convert can start here. Its V8 engine aborts the process if it cannot reserve its memory."""

import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any, cast

import altair as alt

from ratewright.core.errors import RatewrightError

# Allowed for V8's heap, which grows with a real chart beyond what the probe's empty chart uses.
HEAP_MARGIN_BYTES = 128 << 20
PROBE_TIMEOUT_SECONDS = 120

# Arguments: the directory that holds vl_convert, then pairs of a resource and its limit.
_PROBE = """
import resource, sys
sys.path.insert(0, sys.argv[1])
import vl_convert
values = list(map(int, sys.argv[2:]))
for kind, limit in [(resource.RLIMIT_CORE, 0), *zip(values[::2], values[1::2])]:
    resource.setrlimit(kind, (limit, limit))
vl_convert.vegalite_to_svg({"mark": "point"})
"""


@cache
def check_renderer() -> None:
    """Raise RatewrightError if drawing a chart would exceed this process's memory limits.

    Under a limit, a subprocess draws a chart within the memory that this process has left. Success is cached,
    because V8 keeps its reservation once it has started.
    """
    remaining_bytes = _get_remaining_bytes()
    if not remaining_bytes:
        return
    import vl_convert

    limits = [str(value) for pair in remaining_bytes.items() for value in pair]
    command = [sys.executable, "-I", "-c", _PROBE, str(Path(vl_convert.__file__).parents[1]), *limits]
    try:
        subprocess.run(command, capture_output=True, check=True, timeout=PROBE_TIMEOUT_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        raise RatewrightError(
            "Charts cannot be drawn under this process's memory limit: vl-convert reserves about 65 GiB of "
            "address space (ulimit -v) and 0.7 GiB of data (ulimit -d), and uses little of either. "
            "Raise the limit, or limit resident memory with a cgroup instead."
        ) from error


class _RendererGuard:
    """A mixin that checks the renderer before Altair saves a chart as an image. Joined charts keep it."""

    def save(self, fp: Any, format: str | None = None, *arguments: Any, **options: Any) -> None:
        if (format or Path(str(fp)).suffix[1:]) in ("png", "svg", "pdf") or options.get("inline"):
            check_renderer()
        cast(Any, super()).save(fp, format, *arguments, **options)

    def __or__(self, other: Any) -> Any:
        return _add_guard(cast(Any, super()).__or__(other))

    def __and__(self, other: Any) -> Any:
        return _add_guard(cast(Any, super()).__and__(other))


class GuardedLayerChart(_RendererGuard, alt.LayerChart):
    """Layers that check the renderer before they are saved."""


class GuardedHConcatChart(_RendererGuard, alt.HConcatChart):
    """A row of charts that check the renderer before they are saved."""


class GuardedVConcatChart(_RendererGuard, alt.VConcatChart):
    """A column of charts that check the renderer before they are saved."""


def _add_guard(chart: Any) -> Any:
    """Return a joined chart as its guarded subclass. Plain assignment would set a Vega-Lite property."""
    guarded_classes = {alt.HConcatChart: GuardedHConcatChart, alt.VConcatChart: GuardedVConcatChart}
    object.__setattr__(chart, "__class__", guarded_classes.get(type(chart), type(chart)))
    return chart


def _get_remaining_bytes() -> dict[int, int]:
    """Return the unused part of each finite memory limit, less the margin. Only Linux enforces them."""
    remaining_bytes: dict[int, int] = {}
    if sys.platform == "linux":
        import resource

        for kind, statm_index in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
            limit = resource.getrlimit(kind)[0]
            if limit != resource.RLIM_INFINITY:
                page_count = int(Path("/proc/self/statm").read_text().split()[statm_index])
                # Linux ignores an RLIMIT_DATA of 0.
                remaining_bytes[kind] = max(
                    limit - page_count * resource.getpagesize() - HEAP_MARGIN_BYTES, 1
                )
    return remaining_bytes
