from dataclasses import dataclass


@dataclass(frozen=True)
class SalientObject:
    box: tuple[int, int, int, int]
    center: tuple[float, float]
    ellipse: tuple[float, float, float, float]
    score: float
