"""Explicit, versioned forms of what is stored, apart from the runtime classes."""
