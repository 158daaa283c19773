"""GENMO: its network, body model, made-up observations and loss."""
