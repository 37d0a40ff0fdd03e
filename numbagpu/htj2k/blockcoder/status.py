"""What the decoder can find wrong with a block."""

OK, SHORT_SEGMENT, BAD_SUFFIX_LENGTH, EXPONENT_TOO_LARGE, BAD_SEGMENTATION = range(5)

_EXPLANATIONS = (
    "nothing is wrong",
    "its cleanup segment is shorter than 2 bytes",
    "its MEL and VLC length (Scup) is below 2, above 4079 or beyond the cleanup segment",
    "a quad's exponent bound exceeds the block's bit-planes",
    "a cleanup pass ends in the wrong segmentation symbols",
)


def explain(code: int) -> str:
    return _EXPLANATIONS[code]
