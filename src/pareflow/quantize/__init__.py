"""Calibration, and the int8 and float16 graphs that come from it. Needs no torch."""
