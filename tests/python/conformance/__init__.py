"""Runs the samples of PyTorch's own operator tests (OpInfo) through the Python module. See docs/conformance.md."""
