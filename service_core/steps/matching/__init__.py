"""Near-duplicate detection for `duplicates.similarity`.

A record is one distinct value of the key columns. Records become TF-IDF vectors (`vectors`), each is paired with its
nearest ones (`neighbours`), a similarity cut-off is chosen (`threshold`), and the pairs become groups (`clustering`).
"""
