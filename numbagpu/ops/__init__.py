"""Operations on the items of any strided array: fills, copies, casts, products and reversal."""
