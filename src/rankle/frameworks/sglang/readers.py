"""SGLang's prefix. With more than a tensor-parallel number in it, that is not a global rank."""

_TIME = r"\[\d{4}-\d\d-\d\d [\d:.,]{8,12} "

LINE_PREFIXES = (
    rf"{_TIME}TP(?P<rank>\d{{1,5}})(?: EP\d+)?\] ",
    rf"{_TIME}(?P<tag>(?:[A-Z_]{{2,8}}\d{{1,5}} ?){{1,5}})\] ",
)
