"""Photographs: pure transforms in `transforms`, and apart from them, finding and loading sets."""
