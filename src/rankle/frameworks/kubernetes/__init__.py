"""What Kubernetes says of pods that have ended."""
