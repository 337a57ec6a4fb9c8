"""What takes long or is large: the soak, and a million files."""
