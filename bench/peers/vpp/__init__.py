"""Video Prediction Policy: the frozen networks, and the planner that is trained on their features."""
