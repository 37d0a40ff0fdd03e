"""Work on the items of any strided array: copies, arithmetic, reductions, indexing and fusion."""
