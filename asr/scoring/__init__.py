"""Normalisation, error rates, significance, tables and plots."""
