"""Decides the sharding rules of the installed PyTorch."""
