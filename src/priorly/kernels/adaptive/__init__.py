"""The default model: an adaptive smoother and filter for one measured column at a time. See docs/default-model.md."""
