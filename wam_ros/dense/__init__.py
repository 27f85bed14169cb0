"""What the keyframes' depth says about surfaces and free space."""
