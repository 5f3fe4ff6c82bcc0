"""Printing results to standard output, and messages to standard error."""

import json
import sys
from typing import Any


def print_result(result: object, content: Any, as_json: bool) -> None:
    """Print `result` as text or, with `as_json`, its `content` (dicts, lists and frames) as JSON."""
    from ratewright.core.display import escape_control_characters

    if as_json:
        print(json.dumps(_encode_result(content), indent=1, allow_nan=False))
    else:
        print(escape_control_characters(str(result)))


def print_message(message: str) -> None:
    """Print `message` to standard error, with its control characters escaped."""
    from ratewright.core.display import escape_control_characters

    print(escape_control_characters(message), file=sys.stderr)


def get_attributes(result: object, *names: str) -> dict[str, Any]:
    """Return the named attributes of `result`, which are the keys of its JSON output."""
    return {name: getattr(result, name) for name in names}


def _encode_result(value: Any) -> Any:
    from ratewright.io.serialization import convert_to_json_types

    if isinstance(value, dict):
        return {key: _encode_result(item) for key, item in value.items()}
    return convert_to_json_types(value.to_dicts() if hasattr(value, "to_dicts") else value)
