from claims import Diagnosis

FAULTY_LINE = "optimizer = "
CLAIMS = [
    Diagnosis("AD", "three_updates(device)", None),
]
