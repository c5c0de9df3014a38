"""Builds a rank out of the layers below, and takes it down."""
