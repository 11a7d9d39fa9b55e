"""A memory of feature statistics, and the head that is solved from them."""
