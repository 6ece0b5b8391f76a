"""What a shader takes, and matching the caller's resources and values to it."""
