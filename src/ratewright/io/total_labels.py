"""The labels that spreadsheets and reporting tools give to total rows, in common languages."""

from enum import Enum, auto

import polars as pl

_GENERIC_WORDS = (
    "total(?:e|es|i|en|s|t)?|totaal|totaux|sum|summe|summa|somme|suma|soma|gesamt|insgesamt|ergebnis|razem|"
    "ogółem|celkem|spolu|összesen|yhteensä|i alt|toplam|итог[ои]?|всего|σύνολο|jumlah|overall"
)
# No rating factor has one of these as a level.
_RESERVED_WORDS = (
    "sub[- ]?tota(?:l|ls|le|les|al)|grand[- ]?total|sous[- ]total|total g[eé]n[eé]ral|total geral|"
    "totale complessivo|zwischensumme|gesamtergebnis|teilergebnis|eindtotaal|delsumma|ara toplam|"
    "genel toplam|общий итог|小计|小計|总计|総計|總計|소계|총계"
)
_CJK_WORDS = "合计|合計|集計|汇总|합계|요약"  # These need no space before them.
_INSURANCE_TERMS = (
    "total[- ](?:loss|theft|perm|temp|and perm|disab|cover|write)|(?:perte|perdita|p[eé]rdida|perda|danno|"
    "da[ñn]o|robo|roubo|furto|vol|siniestro|invalide[zs]|incapacidad|cobertura) total|"
    "sum (?:insured|assured)|suma asegurada|somme assur|lump[- ]sum"
)

# Matches within a cell or an entire line. It avoids Unicode \b, which disables the regex engine's DFA.
TOTAL_PATTERN = (
    rf"(?i)(?:^|[^a-zà-ÿа-я])(?:{_GENERIC_WORDS}|{_RESERVED_WORDS})(?:$|[^a-zà-ÿа-я])|{_CJK_WORDS}|小[计計]"
    r'|(?:^|[,;|\t\x1f"(])all(?:$|[,;|\t\x1f")])'
)
# Every label above contains one of these in lower, upper or title case. Unlike TOTAL_PATTERN, a short list of
# literals is searched with SIMD instructions, so it suits a pass over every line of a file.
_FRAGMENTS = (
    "otal|otaa|otau|sum|omme|soma|esamt|rgebn|azem|gółem|elkem|polu|sszes|hteen| alt|oplam|тог|сего|ολο|"
    "umlah|all"
)
TOTAL_FRAGMENT_PATTERN = f"{_FRAGMENTS}|{_FRAGMENTS.upper()}|Sum|Soma|All| Alt|计|計|汇总|계|요약"


class LabelKind(Enum):
    """How strongly a cell's text suggests a total."""

    RESERVED = auto()  # Subtotal
    EXACT = auto()  # Total
    PARTIAL = auto()  # North Total, All
    INSURANCE_TERM = auto()  # Total loss


def classify_label(text: pl.Expr) -> pl.Expr:
    """Return the `LabelKind` value of each cell, or null if it does not match `TOTAL_PATTERN`."""
    label = pl.when(text.str.contains(TOTAL_PATTERN)).then(text)
    patterns = {
        LabelKind.RESERVED: rf"(?i)^\W*(?:{_RESERVED_WORDS})\W*$",
        LabelKind.EXACT: rf"(?i)^\W*(?:{_GENERIC_WORDS}|{_CJK_WORDS})\W*$",
        LabelKind.INSURANCE_TERM: f"(?i){_INSURANCE_TERMS}",
        LabelKind.PARTIAL: "",
    }
    kinds = [pl.when(label.str.contains(pattern)).then(kind.value) for kind, pattern in patterns.items()]
    return pl.coalesce(kinds)
