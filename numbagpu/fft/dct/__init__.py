"""The cosine and sine transforms."""
