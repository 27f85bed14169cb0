"""The WovenAnchor Matcher network (arXiv 2610.30799). Feature maps are channels-last: (B, H, W, C)."""
