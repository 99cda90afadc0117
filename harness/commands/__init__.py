"""What the commands do besides sweeping and deploying, one module each."""
