"""`./run bench`: times Kinema and its PyTorch peers in turn, and reports. It does not import PyTorch itself."""
