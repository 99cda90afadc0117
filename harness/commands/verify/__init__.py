"""What must hold for every method, built in or not."""
