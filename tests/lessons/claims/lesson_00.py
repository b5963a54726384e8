from claims import FLOWING, NONE, ZERO, Panel

FAULTY_LINE = ".detach()"
CLAIMS = [
    Panel("-", NONE),
    Panel("A", NONE, error="does not require grad"),
    Panel("B", ZERO),
    Panel("C", FLOWING, cut=None),
]
