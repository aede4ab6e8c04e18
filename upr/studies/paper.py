"""Table 3 of Zhang and LeCun: training and test error in percent. Gaps are recomputed: three are misprinted."""

METHODS = ("none", "uniform", "dustbin", "background")
TABLE_3 = {
    "CIFAR-10": ((0.00, 7.02), (0.72, 7.59), (0.07, 6.66), (1.35, 8.38)),
    "CIFAR-100 fine": ((0.09, 37.58), (4.91, 36.23), (2.52, 32.84), (8.56, 40.57)),
    "CIFAR-100 coarse": ((0.04, 22.74), (0.67, 23.42), (0.40, 20.45), (3.73, 24.97)),
    "STL-10": ((0.00, 31.16), (2.02, 36.54), (3.03, 36.58), (14.89, 38.95)),
    "STL-10 Tiny": ((0.00, 31.16), (0.62, 30.15), (0.00, 27.96), (0.11, 30.38)),
    "ImageNet": ((10.19, 34.39), (13.84, 34.61), (13.80, 33.67), (13.43, 34.69)),
}
TOP_5 = {"ImageNet": ((1.62, 13.68), (3.02, 13.70), (2.83, 13.35), (2.74, 13.84))}


def figures(row: str, method: str) -> dict[str, float]:
    """Empty if the paper has none."""
    if row not in TABLE_3 or method not in METHODS:
        return {}
    train, test = TABLE_3[row][METHODS.index(method)]
    found = {"train_error": train, "test_error": test, "gap": test - train}
    if row in TOP_5:
        train, test = TOP_5[row][METHODS.index(method)]
        found |= {"train_top5_error": train, "test_top5_error": test, "top5_gap": test - train}
    return found
