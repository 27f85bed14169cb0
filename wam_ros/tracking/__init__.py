"""The pose and the velocity of every frame, and the choice of keyframes."""
