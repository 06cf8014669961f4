"""The default model, which learns a real sensor's ways from its log."""
