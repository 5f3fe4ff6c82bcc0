"""Terms as JSON objects in a saved model. Each kind lists its keys in `saved_keys`.

`_infer_kind` identifies a kind of format version 1 by its keys. Any other is saved with the key "function".
"""

from dataclasses import fields
from typing import Any

from ratewright.design.terms.base import Term
from ratewright.design.terms.numeric import Linear
from ratewright.design.terms.registry import TERM_KINDS
from ratewright.formula.syntax import parse_formula, unparse
from ratewright.io.serialization import decode_record

_PENALTY_KEYS = {"shrinkage.kind": "penalty_name", "shrinkage.strength": "strength"}
_FUNCTIONS_BY_PENALTY_NAME = {"smooth": "s", "fuse": "fuse", "credibility": "credibility"}


def encode_term(term: Term) -> dict[str, Any]:
    """Return the record of a term."""
    record: dict[str, Any] = {}
    for path, attribute in _get_saved_keys(type(term)).items():
        parent, _, key = path.rpartition(".")
        target = record.setdefault(parent, {}) if parent else record
        target[key] = getattr(term, attribute)
    record["input"] = unparse(term.input)
    for key in _list_nullable_keys(type(term)):
        record.setdefault(key, None)
    if _infer_kind(record) is not type(term):
        record["function"] = next(function for function, kind in TERM_KINDS.items() if kind is type(term))
    return record


def decode_term(content: Any) -> Term:
    """Rebuild a term from its record. Raise a ValueError or a TypeError if a key or a type is wrong."""
    record = decode_record(content, dict[str, Any])
    kind = TERM_KINDS.get(record["function"]) if "function" in record else _infer_kind(record)
    if kind is None:
        raise ValueError(f"the term {record.get('label')} is of an unknown kind")
    saved_keys = _get_saved_keys(kind)
    field_types: dict[str, Any] = {field.name: field.type for field in fields(kind)} | {"input": str}
    state: dict[str, Any] = {}
    for path, value in _flatten_record(record, kind).items():
        attribute = saved_keys.get(path)
        if attribute in field_types:
            state[attribute] = decode_record(value, field_types[attribute])
        elif attribute is None or value != getattr(kind, attribute):
            raise ValueError(f"the term {record.get('label')} has an unexpected {path}")
    _, state["input"] = parse_formula(state["input"])
    return kind(**state)


def _get_saved_keys(kind: type[Term]) -> dict[str, str]:
    return kind.saved_keys | _PENALTY_KEYS if kind.penalty_name else kind.saved_keys


def _list_nullable_keys(kind: type[Term]) -> list[str]:
    """Return the keys that a record has, with the value null, even if its kind does not use them."""
    return ["fixed" if kind.is_categorical else "basis", "shrinkage"]


def _flatten_record(record: dict[str, Any], kind: type[Term]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and key not in kind.saved_keys:
            values |= {f"{key}.{child}": item for child, item in value.items()}
        elif key != "function" and not (value is None and key in _list_nullable_keys(kind)):
            values[key] = value
    return values


def _infer_kind(record: dict[str, Any]) -> type[Term] | None:
    match record:
        case {"shrinkage": {"kind": name}}:
            return TERM_KINDS.get(_FUNCTIONS_BY_PENALTY_NAME.get(name, ""))
        case {"levels": _}:
            return TERM_KINDS["C" if record.get("fixed") is None else "fixed"]
        case {"basis": dict(basis)}:
            return TERM_KINDS.get(basis.get("kind", "poly"))
    return Linear
